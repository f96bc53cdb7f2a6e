# Generated from services/common/k8s/src/crds. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeoverlays.karpenter.sh
spec:
  group: karpenter.sh
  names:
    categories:
    - karpenter
    kind: NodeOverlay
    plural: nodeoverlays
    shortNames:
    - overlays
    singular: nodeoverlay
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.weight
      name: Weight
      priority: 1
      type: integer
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A NodeOverlay corrects the prices or capacity that a provider lists.
        properties:
          spec:
            description: Which offerings to change, and how.
            properties:
              capacity:
                additionalProperties:
                  pattern: >-
                    ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: Extended resources that the nodes will advertise.
                type: object
                x-kubernetes-validations:
                - message: cpu, memory, ephemeral-storage and pods cannot be overlaid
                  rule: "!self.exists(name, name in ['cpu', 'memory', 'ephemeral-storage', 'pods'])"
              price:
                description: Dollars an hour, in place of the listed price.
                pattern: ^\d+(\.\d+)?$
                type: string
              priceAdjustment:
                description: A signed amount or percentage to add to the listed price, such as -10% or +0.02.
                pattern: ^([+-]\d*\.?\d+|\+\d*\.?\d+%|-\d{1,2}(\.\d+)?%|-100%)$
                type: string
              requirements:
                description: >-
                  Conditions on the labels of an instance type, its offering, and the pool that
                  would launch it.
                items:
                  description: A condition on one of the node's labels.
                  properties:
                    key:
                      description: The label's key.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                      x-kubernetes-validations:
                      - message: keys under karpenter.sh are reserved, except karpenter.sh/capacity-type
                        rule: "!self.find('^[^/]+').endsWith('karpenter.sh') || self in ['karpenter.sh/capacity-type', 'karpenter.sh/nodepool']"
                      - message: kubernetes.io/hostname is set by each node
                        rule: self != 'kubernetes.io/hostname'
                    operator:
                      description: How the label's value relates to `values`.
                      enum:
                      - In
                      - NotIn
                      - Exists
                      - DoesNotExist
                      - Gt
                      - Lt
                      - Gte
                      - Lte
                      type: string
                    values:
                      description: >-
                        A list for In and NotIn, one integer for Gt, Lt, Gte and Lte, and nothing for
                        Exists and DoesNotExist.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - key
                  - operator
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-type: atomic
                x-kubernetes-validations:
                - message: In needs a value
                  rule: self.all(r, r.operator != 'In' || size(r.values) > 0)
                - message: NotIn needs a value
                  rule: self.all(r, r.operator != 'NotIn' || size(r.values) > 0)
                - message: Gt, Lt, Gte and Lte take exactly one value, an integer of 0 or more
                  rule: >-
                    self.all(r, !(r.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || (size(r.values) == 1
                    && int(r.values[0]) >= 0))
              weight:
                description: Where overlays meet, the heaviest counts. One without a weight is the lightest.
                format: int32
                maximum: 10000.0
                minimum: 1.0
                type: integer
            required:
            - requirements
            type: object
            x-kubernetes-validations:
            - message: an overlay has a price or a priceAdjustment, not both
              rule: "!(has(self.price) && has(self.priceAdjustment))"
          status:
            description: Whether the overlay is applied.
            properties:
              conditions:
                description: >-
                  Ready follows ValidationSucceeded, which is False for an invalid overlay and
                  for the loser of a conflict.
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
            type: object
        required:
        - spec
        title: NodeOverlay
        type: object
    served: true
    storage: true
    subresources:
      status: {}
