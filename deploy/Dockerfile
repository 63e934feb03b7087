# One image for every role, so that all of them run the same release. Build it from the
# repository's root:  docker build -f deploy/Dockerfile -t lsth-pipeline:local .
FROM python:3.14-slim AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY pyproject.toml uv.lock README.md LICENSE ./
COPY lsth_pipeline lsth_pipeline
COPY flows flows
COPY deploy/prefect.yaml deploy/
RUN UV_PROJECT_ENVIRONMENT=/opt/lsth \
    uv sync --locked --no-dev --no-editable --no-cache --compile-bytecode --extra s3

FROM python:3.14-slim
COPY --from=build /opt/lsth /opt/lsth
# A new volume inherits these directories' permissions, so any user can write to it.
RUN install -d -m 1777 /data /state
ENV PATH=/opt/lsth/bin:$PATH \
    HOME=/tmp \
    USER=lsth \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_SERVER_CORS_ALLOWED_ORIGINS="" \
    PREFECT_SERVER_UI_API_URL=/api \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/tmp/ui \
    PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE=prefect.server.concurrency.lease_storage.filesystem
USER 1000:1000
WORKDIR /data
CMD ["lsth", "--help"]
