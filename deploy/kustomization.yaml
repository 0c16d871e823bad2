# deploy/make-secrets.sh && kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hookrunner

resources:
  - kubernetes/namespace.yaml
  - kubernetes/nats.yaml
  - kubernetes/api.yaml
  - kubernetes/worker.yaml

images:
  - name: hookrunner
    newName: registry.example.com/hookrunner # where you pushed the image
    newTag: 0.1.0

configMapGenerator:
  - name: nats
    files: [nats.conf]
  - name: settings
    literals:
      - HOOKRUNNER_STORE_SIZE=20GiB
      - HOOKRUNNER_MAX_PROCESSES=64

secretGenerator:
  - name: secrets
    envs: [.env]
