apiVersion: apps/v1
kind: Deployment
metadata:
  name: dask-scheduler
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: dask-scheduler}
  template:
    metadata:
      labels: {app: dask-scheduler}
    spec:
      containers:
        - name: main
          image: lsth-pipeline
          args: [dask, scheduler, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          resources:
            requests: {cpu: 250m, memory: 512Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: dask-scheduler
spec:
  selector: {app: dask-scheduler}
  ports: [{port: 8786}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dask-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app: dask-worker}
  template:
    metadata:
      labels: {app: dask-worker}
    spec:
      containers:
        - name: main
          image: lsth-pipeline
          args:
            - dask
            - worker
            - tcp://dask-scheduler:8786
            - --nthreads=1
            - --memory-limit=4GiB
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          envFrom:
            - secretRef: {name: storage, optional: true}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts: [{name: data, mountPath: /data, readOnly: true}]
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: data}
