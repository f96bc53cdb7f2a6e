# Everything but a provider. Apply one of the folders beside this one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - certificates.yaml
  - cluster-state.yaml
  - cluster-state-rights.yaml
  - scheduler.yaml
