# Generated from services/common/k8s/src/crds. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: commitments.tenon.dev
spec:
  group: tenon.dev
  names:
    kind: Commitment
    plural: commitments
    singular: commitment
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.dollarsPerHour
      name: Dollars an hour
      type: number
    - jsonPath: .spec.expires
      name: Expires
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Commitment is this cluster's share of reserved instances or of a savings plan.
        properties:
          spec:
            description: What is covered, and what that costs.
            properties:
              discountPercent:
                description: "For a savings plan: how far its rates lie below list prices."
                format: double
                maximum: 99.0
                minimum: 0.0
                type: number
              dollarsPerHour:
                description: What is paid for it, used or not. Spread any payment up front over its term.
                format: double
                maximum: 1000000.0
                minimum: 0.0
                type: number
              expires:
                description: When it ends.
                format: date-time
                type: string
              instances:
                description: "For a reservation of whole machines: how many."
                format: int32
                maximum: 1000000.0
                minimum: 1.0
                type: integer
              requirements:
                description: >-
                  Conditions on the labels of a machine, such as its family, type, zone or
                  region. With none, any is covered.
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
              vcpus:
                description: "For a reservation that covers any size of a family: how many vCPUs."
                format: int32
                maximum: 1000000.0
                minimum: 1.0
                type: integer
            required:
            - dollarsPerHour
            type: object
            x-kubernetes-validations:
            - message: a commitment has exactly one of instances, vcpus and discountPercent
              rule: "[has(self.instances), has(self.vcpus), has(self.discountPercent)].exists_one(it, it)"
        required:
        - spec
        title: Commitment
        type: object
    served: true
    storage: true
