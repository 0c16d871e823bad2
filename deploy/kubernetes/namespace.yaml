apiVersion: v1
kind: Namespace
metadata:
  name: hookrunner
  labels:
    pod-security.kubernetes.io/enforce: restricted
