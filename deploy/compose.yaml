# Prefect's server, its worker, and a Dask cluster. See docs/containers.md.
# Only the dashboard is published, on the host's loopback and behind a password.
name: lsth

x-role: &role
  image: lsth-pipeline:local
  pull_policy: never
  user: ${LSTH_USER:?set LSTH_USER to your uid:gid}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-data: &data
  type: bind
  source: ${LSTH_DATA:?set LSTH_DATA to the directory for the inbox and the results}
  target: /data
  bind: {create_host_path: false}  # Docker would create it as root

services:
  server:
    <<: *role
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      PREFECT_HOME: /state
      PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED: events,flow_runs
      PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD: "2592000"  # 30 days
      PREFECT_SERVER_API_AUTH_STRING: &login ${LSTH_LOGIN:?set LSTH_LOGIN to name:password}
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["state:/state"]
    networks: [prefect]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as web; web.urlopen("http://127.0.0.1:4200/api/health")
      interval: 10s
      start_period: 2m

  worker:
    <<: *role
    command: [lsth, serve, /data, --scheduler, "tcp://dask-scheduler:8786"]
    environment:
      PREFECT_API_URL: http://server:4200/api
      PREFECT_API_AUTH_STRING: *login
    env_file: &storage [{path: storage.env, required: false}]
    volumes: [*data]
    networks: [prefect, dask]
    stop_grace_period: 30s
    depends_on:
      server: {condition: service_healthy}
      dask-scheduler: {condition: service_started}

  dask-scheduler:
    <<: *role
    command: [dask, scheduler, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    networks: [dask]

  dask-worker:
    <<: *role
    command:
      - dask
      - worker
      - tcp://dask-scheduler:8786
      - --nthreads=1
      - --memory-limit=${LSTH_WORKER_MEMORY:-4GiB}  # Dask's default is RAM × threads ÷ cores
      - --no-dashboard
      - --dashboard-address=127.0.0.1:0
    env_file: *storage
    volumes: [{<<: *data, read_only: true}]  # workers read the matrices, and write nothing
    networks: [dask]
    depends_on: [dask-scheduler]
    deploy: {replicas: 2}

networks:
  prefect:
  dask:

volumes:
  state:
