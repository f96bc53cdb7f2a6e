apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../core
  - provider-aws.yaml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: tenon-cluster-state, namespace: tenon}
      spec:
        template:
          spec:
            containers:
              - name: cluster-state
                env: [{name: PROVIDERS, value: $(TENON_PROVIDER_AWS_PORT)}]
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: tenon-scheduler, namespace: tenon}
      spec:
        template:
          spec:
            containers:
              - name: scheduler
                env: [{name: PROVIDERS, value: $(TENON_PROVIDER_AWS_PORT)}]
