apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: examplenodeclasses.example.com
spec:
  group: example.com
  names: {kind: ExampleNodeClass, plural: examplenodeclasses}
  scope: Cluster
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                image: {type: string, description: What new machines boot. Machines with another image have drifted.}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
