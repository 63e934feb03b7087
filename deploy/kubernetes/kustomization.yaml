# Prefect's server, its worker, and a Dask cluster. See docs/containers.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: lsth
resources: [namespace.yaml, prefect.yaml, dask.yaml, network.yaml]
images:
  - name: lsth-pipeline  # set newName to your registry's copy
    newTag: local
patches:
  - path: unprivileged.yaml
    target: {kind: Deployment}
