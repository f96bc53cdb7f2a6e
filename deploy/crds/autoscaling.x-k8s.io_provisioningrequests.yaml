# Generated from services/common/k8s/src/crds. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: provisioningrequests.autoscaling.x-k8s.io
spec:
  group: autoscaling.x-k8s.io
  names:
    kind: ProvisioningRequest
    plural: provisioningrequests
    shortNames:
    - provreq
    - provreqs
    singular: provisioningrequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Provisioned")].status
      name: Provisioned
      type: string
    - jsonPath: .status.conditions[?(@.type=="Provisioned")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Failed")].status
      name: Failed
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A ProvisioningRequest asks for room for all the pods of a job, or for none.
        properties:
          spec:
            description: Which pods need room, all at once.
            properties:
              parameters:
                additionalProperties:
                  type: string
                description: Tenon reads noRetry, ValidUntilSeconds and processorInstance.
                maxProperties: 100
                type: object
              podSets:
                description: The kinds of pod.
                items:
                  properties:
                    count:
                      description: How many such pods there are.
                      format: int32
                      minimum: 1.0
                      type: integer
                    podTemplateRef:
                      description: A PodTemplate in the same namespace.
                      properties:
                        name:
                          description: The PodTemplate's name.
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                  required:
                  - count
                  - podTemplateRef
                  type: object
                maxItems: 32
                minItems: 1
                type: array
              provisioningClassName:
                description: >-
                  Tenon serves check-capacity.autoscaling.x-k8s.io and
                  best-effort-atomic-scale-up.autoscaling.x-k8s.io.
                maxLength: 253
                type: string
            required:
            - podSets
            - provisioningClassName
            type: object
            x-kubernetes-validations:
            - message: a request's spec cannot change
              rule: self == oldSelf
          status:
            description: Whether the room is there.
            properties:
              conditions:
                description: Accepted, Provisioned, Failed and BookingExpired.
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              provisioningClassDetails:
                additionalProperties:
                  type: string
                description: For other autoscalers' classes. Tenon writes none.
                type: object
            type: object
        required:
        - spec
        title: ProvisioningRequest
        type: object
    served: true
    storage: true
    subresources:
      status: {}
