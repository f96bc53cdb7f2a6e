# Generated from services/common/k8s/src/crds. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodepools.karpenter.sh
spec:
  group: karpenter.sh
  names:
    categories:
    - karpenter
    kind: NodePool
    plural: nodepools
    singular: nodepool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.template.spec.nodeClassRef.name
      name: NodeClass
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: string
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
    - jsonPath: .status.resources.cpu
      name: CPU
      priority: 1
      type: string
    - jsonPath: .status.resources.memory
      name: Memory
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A NodePool describes nodes that may be launched for pending pods.
        properties:
          spec:
            description: Which nodes the pool may launch, how many, and when they may be taken away.
            properties:
              disruption:
                default:
                  consolidateAfter: 0s
                description: When and how fast nodes may be taken away.
                properties:
                  budgets:
                    default:
                    - nodes: 10%
                    description: Caps on how many nodes are disrupted at once. The smallest that applies counts.
                    items:
                      properties:
                        duration:
                          description: How long it applies each time, in hours and minutes.
                          pattern: ^((([0-9]+(h|m))|([0-9]+h[0-9]+m))(0s)?)$
                          type: string
                        nodes:
                          default: 10%
                          description: A number of nodes, or a percentage of the pool's, rounded up.
                          pattern: ^((100|[0-9]{1,2})%|[0-9]+)$
                          type: string
                        reasons:
                          description: >-
                            The reasons that it applies to; without any, all but Unhealthy, which stands
                            for repairs.
                          items:
                            enum:
                            - Underutilized
                            - Empty
                            - Drifted
                            - Unhealthy
                            type: string
                          maxItems: 50
                          type: array
                          x-kubernetes-list-type: set
                        schedule:
                          description: >-
                            When it starts to apply, as a cron expression in UTC. Without one, it always
                            applies.
                          pattern: >-
                            ^(@(annually|yearly|monthly|weekly|daily|midnight|hourly))|((.+)\s(.+)\s(.+)\s(.+)\s(.+))$
                          type: string
                      required:
                      - nodes
                      type: object
                    maxItems: 50
                    type: array
                    x-kubernetes-list-type: atomic
                    x-kubernetes-validations:
                    - message: a budget has both a schedule and a duration, or neither
                      rule: self.all(b, has(b.duration) == has(b.schedule))
                  consolidateAfter:
                    default: 0s
                    description: How long a node's pods must stay the same before it is consolidated, or Never.
                    pattern: ^(([0-9]+(s|m|h))+|Never)$
                    type: string
                  consolidationPolicy:
                    default: WhenEmptyOrUnderutilized
                    description: Which nodes may be removed or replaced to save money.
                    enum:
                    - WhenEmpty
                    - WhenEmptyOrUnderutilized
                    - Balanced
                    type: string
                type: object
              limits:
                additionalProperties:
                  pattern: >-
                    ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: >-
                  Caps on the total capacity of the pool's nodes, and under `nodes` on their
                  number.
                type: object
              replicas:
                description: "Makes the pool static: it asks for this many nodes, whatever pods there are."
                format: int64
                minimum: 0.0
                type: integer
              template:
                description: What each of the pool's NodeClaims is made from.
                properties:
                  metadata:
                    description: Copied to each NodeClaim and its Node.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations for every node.
                        type: object
                        x-kubernetes-map-type: granular
                      labels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                          type: string
                        description: Labels for every node, which pods can select.
                        maxProperties: 100
                        type: object
                        x-kubernetes-map-type: atomic
                        x-kubernetes-validations:
                        - message: keys under karpenter.sh are reserved, except karpenter.sh/capacity-type
                          rule: >-
                            self.all(key, !key.find('^[^/]+').endsWith('karpenter.sh') || key in
                            ['karpenter.sh/capacity-type', 'karpenter.sh/nodepool'])
                        - message: kubernetes.io/hostname is set by each node
                          rule: self.all(key, key != 'kubernetes.io/hostname')
                        - message: karpenter.sh/nodepool is set from the pool's name
                          rule: "!('karpenter.sh/nodepool' in self)"
                    type: object
                  spec:
                    description: The spec of each NodeClaim, before its pods narrow the requirements.
                    properties:
                      expireAfter:
                        default: 720h
                        description: The greatest age of a node, or Never.
                        pattern: ^(([0-9]+(s|m|h))+|Never)$
                        type: string
                      nodeClassRef:
                        description: The provider's settings for the machines.
                        properties:
                          group:
                            description: The node class's API group, without a version.
                            pattern: ^[^/]*$
                            type: string
                            x-kubernetes-validations:
                            - message: a group is needed
                              rule: size(self) > 0
                          kind:
                            description: The node class's kind, which picks the provider.
                            type: string
                            x-kubernetes-validations:
                            - message: a kind is needed
                              rule: size(self) > 0
                          name:
                            description: The node class's name.
                            type: string
                            x-kubernetes-validations:
                            - message: a name is needed
                              rule: size(self) > 0
                        required:
                        - group
                        - kind
                        - name
                        type: object
                        x-kubernetes-validations:
                        - message: the node class's group cannot change
                          rule: oldSelf.group == self.group
                        - message: the node class's kind cannot change
                          rule: oldSelf.kind == self.kind
                      requirements:
                        description: Conditions that every node meets.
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
                              - message: karpenter.sh/nodepool is set from the pool's name
                                rule: self != 'karpenter.sh/nodepool'
                            minValues:
                              description: >-
                                How many values of this label the instance types offered to the cloud must
                                cover.
                              format: int64
                              maximum: 50.0
                              minimum: 1.0
                              type: integer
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
                        - message: In needs at least one value
                          rule: self.all(r, r.operator != 'In' || (has(r.values) && size(r.values) > 0))
                        - message: Gt, Lt, Gte and Lte take exactly one value, an integer of 0 or more
                          rule: >-
                            self.all(r, !(r.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || (size(r.values) == 1
                            && int(r.values[0]) >= 0))
                        - message: minValues is larger than the number of values
                          rule: >-
                            self.all(r, r.operator != 'In' || !has(r.minValues) || r.minValues <=
                            size(r.values))
                      startupTaints:
                        description: >-
                          Taints that a node starts with and something else removes. Pods need not
                          tolerate them.
                        items:
                          properties:
                            effect:
                              description: What happens to pods that do not tolerate it.
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              description: The key that a toleration names.
                              minLength: 1
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                              type: string
                            timeAdded:
                              description: When it was put on the node.
                              format: date-time
                              type: string
                            value:
                              description: The value that a toleration may name.
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      taints:
                        description: Taints for every node.
                        items:
                          properties:
                            effect:
                              description: What happens to pods that do not tolerate it.
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              description: The key that a toleration names.
                              minLength: 1
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                              type: string
                            timeAdded:
                              description: When it was put on the node.
                              format: date-time
                              type: string
                            value:
                              description: The value that a toleration may name.
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      terminationGracePeriod:
                        description: >-
                          How long a drain may take before pods are deleted whatever protects them.
                          Without it, a drain waits for ever.
                        pattern: ^([0-9]+(s|m|h))+$
                        type: string
                    required:
                    - nodeClassRef
                    - requirements
                    type: object
                required:
                - spec
                type: object
              weight:
                description: Heavier pools are tried first. A pool without a weight comes last.
                format: int32
                maximum: 100.0
                minimum: 1.0
                type: integer
            required:
            - template
            type: object
            x-kubernetes-validations:
            - message: replicas cannot be added to or removed from an existing pool
              rule: has(oldSelf.replicas) == has(self.replicas)
            - message: a pool with replicas can limit only nodes
              rule: "!(has(self.replicas) && has(self.limits)) || size(self.limits) == ('nodes' in self.limits ? 1 : 0)"
            - message: a pool with replicas cannot have a weight
              rule: "!(has(self.replicas) && has(self.weight))"
          status:
            description: What the pool has, and whether it can launch more.
            properties:
              conditions:
                description: >-
                  Ready sums up ValidationSucceeded and NodeClassReady. NodeRegistrationHealthy
                  says whether new nodes join.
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
              nodeClassObservedGeneration:
                description: The generation of the node class that the conditions refer to.
                format: int64
                type: integer
              nodes:
                default: 0
                description: How many nodes it has.
                format: int64
                type: integer
              resources:
                additionalProperties:
                  pattern: >-
                    ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: The total capacity of its nodes.
                type: object
            type: object
        required:
        - spec
        title: NodePool
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.nodes
      status: {}
