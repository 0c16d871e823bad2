apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 2
  selector:
    matchLabels: {app: hookrunner, role: api}
  template:
    metadata:
      labels: {app: hookrunner, role: api}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      terminationGracePeriodSeconds: 75 # longer than the preStop wait and the stop together
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: api
          image: hookrunner
          envFrom:
            - configMapRef: {name: settings}
          env:
            - {name: HOOKRUNNER_ROLE, value: api}
            - name: HOOKRUNNER_OPERATOR_TOKEN
              valueFrom: {secretKeyRef: {name: secrets, key: HOOKRUNNER_OPERATOR_TOKEN}}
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
          lifecycle:
            preStop: # requests keep coming until every proxy has dropped this pod
              exec: {command: [sleep, "10"]}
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
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 2Gi}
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
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  selector: {app: hookrunner, role: api}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: hookrunner, role: api}
