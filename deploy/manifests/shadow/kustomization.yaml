# Add this to a kustomization's components, and Tenon only reports what it would do.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {labelSelector: tenon.dev/writes=true}
    patch: |
      {$patch: delete, kind: Any, metadata: {name: any}}
  - target: {kind: Deployment, name: tenon-cluster-state}
    patch: |
      - {op: replace, path: /spec/replicas, value: 1}
      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: SHADOW, value: "true"}}
  - target: {kind: Deployment, name: tenon-provider-kwok}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/env, value: [{name: EXTERNAL_KWOK, value: "true"}]}
