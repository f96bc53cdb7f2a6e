# Generated from services/common/k8s/src/crds. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: kwoknodeclasses.karpenter.kwok.sh
spec:
  group: karpenter.kwok.sh
  names:
    categories:
    - karpenter
    kind: KWOKNodeClass
    plural: kwoknodeclasses
    shortNames:
    - kwoknc
    - kwokncs
    singular: kwoknodeclass
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A KWOKNodeClass holds the settings of the provider whose machines are fake
          Nodes.
        properties:
          spec:
            description: How the fake machines behave.
            properties:
              nodeRegistrationDelay:
                description: How long after its launch a machine's Node appears.
                pattern: ^([0-9]+(s|m|h))+$
                type: string
            type: object
          status:
            default:
              conditions:
              - lastTransitionTime: "2024-01-01T01:01:01Z"
                message: ""
                reason: Ready
                status: "True"
                type: Ready
            description: Whether machines can be launched from the class.
            properties:
              conditions:
                description: A class starts out Ready.
                items:
                  description: One aspect of the object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The object's generation when this was worked out.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: Why, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect, such as Ready.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
            type: object
        title: KwokNodeClass
        type: object
    served: true
    storage: true
    subresources:
      status: {}
