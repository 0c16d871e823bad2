apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels: {app: hookrunner, role: worker}
  template:
    metadata:
      labels: {app: hookrunner, role: worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      terminationGracePeriodSeconds: 75 # longer than a drain
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: hookrunner
          envFrom:
            - configMapRef: {name: settings}
          env:
            - {name: HOOKRUNNER_ROLE, value: worker}
            - {name: HOOKRUNNER_WORKERS, value: "1"}
            - name: HOOKRUNNER_SECRET_KEYS
              valueFrom: {secretKeyRef: {name: secrets, key: HOOKRUNNER_SECRET_KEYS}}
            - name: NATS_SERVICE_PASSWORD
              valueFrom: {secretKeyRef: {name: secrets, key: NATS_SERVICE_PASSWORD}}
            - name: HOOKRUNNER_NATS_URL
              value: >-
                nats://hookrunner:$(NATS_SERVICE_PASSWORD)@nats-0.nats:4222,
                nats://hookrunner:$(NATS_SERVICE_PASSWORD)@nats-1.nats:4222,
                nats://hookrunner:$(NATS_SERVICE_PASSWORD)@nats-2.nats:4222
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe: # not /readyz: a restart does not mend NATS
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes: # all that matters is in NATS
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
# alerts.yaml records hookrunner:runs_waiting. An adapter, such as prometheus-adapter, must offer it
# as an external metric; until one does, only the CPU adds workers, and nothing removes them.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: worker}
  minReplicas: 2
  maxReplicas: 16 # the `partitions` setting: further workers would have nothing to hold
  metrics:
    - type: External
      external:
        metric: {name: "hookrunner:runs_waiting"}
        target: {type: AverageValue, averageValue: "500"}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
