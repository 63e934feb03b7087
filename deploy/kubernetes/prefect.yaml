apiVersion: apps/v1
kind: Deployment
metadata:
  name: server
spec:
  strategy: {type: Recreate}  # SQLite has one writer
  selector:
    matchLabels: {app: server}
  template:
    metadata:
      labels: {app: server}
    spec:
      containers:
        - name: main
          image: lsth-pipeline
          args: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
          env:
            - {name: PREFECT_HOME, value: /state}
            - {name: PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED, value: "events,flow_runs"}
            - {name: PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD, value: "2592000"}  # 30 days
            - name: PREFECT_SERVER_API_AUTH_STRING
              valueFrom:
                secretKeyRef: {name: prefect, key: login}
          readinessProbe:
            httpGet: {path: /api/health, port: 4200}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          volumeMounts: [{name: state, mountPath: /state}]
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: state}
---
apiVersion: v1
kind: Service
metadata:
  name: server
spec:
  selector: {app: server}
  ports: [{port: 4200}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  strategy: {type: Recreate}  # `lsth serve` locks its directory
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      containers:
        - name: main
          image: lsth-pipeline
          # It exits if the server is not ready, and Kubernetes restarts it.
          args: [lsth, serve, /data, --scheduler, "tcp://dask-scheduler:8786"]
          env:
            - {name: PREFECT_API_URL, value: "http://server:4200/api"}
            - name: PREFECT_API_AUTH_STRING
              valueFrom:
                secretKeyRef: {name: prefect, key: login}
          envFrom:
            - secretRef: {name: storage, optional: true}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: data}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: state
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
spec:
  accessModes: [ReadWriteMany]  # Dask's workers read the inbox from it
  resources:
    requests: {storage: 50Gi}
