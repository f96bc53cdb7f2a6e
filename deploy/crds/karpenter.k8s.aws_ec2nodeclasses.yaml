# Generated from services/provider-aws/src/crd. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ec2nodeclasses.karpenter.k8s.aws
spec:
  group: karpenter.k8s.aws
  names:
    categories:
    - karpenter
    kind: EC2NodeClass
    plural: ec2nodeclasses
    shortNames:
    - ec2nc
    - ec2ncs
    singular: ec2nodeclass
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.role
      name: Role
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: An EC2NodeClass holds the settings of the EC2 instances that NodePools launch.
        properties:
          spec:
            description: How instances are launched.
            properties:
              amiFamily:
                description: Decides the form of the user data and the default disks. An alias implies it.
                enum:
                - AL2
                - AL2023
                - Bottlerocket
                - Custom
                - Windows2019
                - Windows2022
                - Windows2025
                type: string
              amiSelectorTerms:
                description: >-
                  The AMIs to boot. Of those that match any term, each instance type gets the
                  newest that suits it.
                items:
                  properties:
                    alias:
                      description: |-
                        An EKS-optimised AMI as `family@version`, such as `al2023@v20240807` or `bottlerocket@latest`. With `latest`,
                        every new release drifts the nodes.
                      maxLength: 30
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          an alias is family@version, where the family is one of al2, al2023,
                          bottlerocket, windows2019, windows2022, windows2025
                        rule: >-
                          self.matches('^(al2|al2023|bottlerocket|windows2019|windows2022|windows2025)@.+$')
                      - message: Windows has only the version latest
                        rule: "!self.startsWith('windows') || self.matches('^[^@]+@latest$')"
                    id:
                      description: The AMI's ID.
                      pattern: ami-[0-9a-z]+
                      type: string
                    name:
                      description: The AMI's name, in which `*` matches any text.
                      type: string
                    owner:
                      description: >-
                        An account's ID, `self`, `amazon` or `aws-marketplace`. With `name` it defaults
                        to `self` and `amazon`.
                      type: string
                    ssmParameter:
                      description: The name or ARN of an SSM parameter that holds the AMI's ID.
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that the AMI has. The value `*` matches any.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: a tag needs a key and a value
                        rule: self.all(k, k != '' && self[k] != '')
                  type: object
                maxItems: 30
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: a term needs one of tags, id, name, alias, ssmParameter
                  rule: >-
                    self.all(t, has(t.tags) || has(t.id) || has(t.name) || has(t.alias) ||
                    has(t.ssmParameter))
                - message: a term with id cannot also have alias or tags or name or owner
                  rule: >-
                    size(self) == 0 || !self.exists(t, has(t.id) && (has(t.alias) || has(t.tags) ||
                    has(t.name) || has(t.owner)))
                - message: a term with alias cannot also have id or tags or name or owner
                  rule: >-
                    size(self) == 0 || !self.exists(t, has(t.alias) && (has(t.id) || has(t.tags) ||
                    has(t.name) || has(t.owner)))
                - message: an alias must be the only term
                  rule: size(self) == 1 || !self.exists(t, has(t.alias))
              associatePublicIPAddress:
                description: Whether instances get a public address. If unset, the subnet decides.
                type: boolean
              blockDeviceMappings:
                description: The disks, in place of the family's default ones.
                items:
                  properties:
                    deviceName:
                      description: Such as /dev/xvda.
                      type: string
                    ebs:
                      description: The volume to make for it.
                      properties:
                        deleteOnTermination:
                          description: Whether it goes with the instance.
                          type: boolean
                        encrypted:
                          description: Whether it is encrypted.
                          type: boolean
                        iops:
                          description: Operations a second, for gp3, io1 and io2.
                          format: int64
                          type: integer
                        kmsKeyID:
                          description: The ID, alias or ARN of the key that encrypts it.
                          type: string
                        snapshotID:
                          description: The snapshot that it starts from.
                          type: string
                        throughput:
                          description: MiB a second, for gp3.
                          format: int64
                          type: integer
                        volumeInitializationRate:
                          description: How fast the snapshot is copied in, in MiB a second.
                          format: int32
                          maximum: 300.0
                          minimum: 100.0
                          type: integer
                        volumeSize:
                          description: In Gi, G, Ti or T. It is rounded up to whole GiB.
                          pattern: >-
                            ^(([1-9][0-9]{0,3}|[1-4][0-9]{4}|5[0-8][0-9]{3}|59000)Gi|([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-3][0-9]{3}|64000)G|([1-9]|[1-4][0-9]|5[0-8])Ti|([1-9]|[1-5][0-9]|6[0-4])T)$
                          type: string
                        volumeType:
                          description: The kind of EBS volume.
                          enum:
                          - standard
                          - io1
                          - io2
                          - gp2
                          - sc1
                          - st1
                          - gp3
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: a volume needs a volumeSize or a snapshotID
                        rule: has(self.volumeSize) || has(self.snapshotID)
                      - message: volumeInitializationRate needs a snapshotID
                        rule: "!has(self.volumeInitializationRate) || (has(self.snapshotID) && size(self.snapshotID) > 0)"
                    rootVolume:
                      description: >-
                        Marks the volume that holds the kubelet's root folder, and so pods' ephemeral
                        storage.
                      type: boolean
                  type: object
                maxItems: 50
                type: array
                x-kubernetes-validations:
                - message: only one can be the rootVolume
                  rule: size(self.filter(d, has(d.rootVolume) && d.rootVolume)) <= 1
              capacityReservationSelectorTerms:
                description: "The capacity reservations and capacity blocks to launch into: those that match any term."
                items:
                  properties:
                    id:
                      description: The reservation's ID.
                      pattern: ^cr-[0-9a-z]+$
                      type: string
                    instanceMatchCriteria:
                      description: Whether it takes any matching instance, or only those that name it.
                      enum:
                      - open
                      - targeted
                      type: string
                    ownerID:
                      description: The account that owns it.
                      pattern: ^[0-9]{12}$
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that the reservation has. The value `*` matches any.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: a tag needs a key and a value
                        rule: self.all(k, k != '' && self[k] != '')
                  type: object
                maxItems: 30
                type: array
                x-kubernetes-validations:
                - message: a term needs one of tags, id, instanceMatchCriteria
                  rule: self.all(t, has(t.tags) || has(t.id) || has(t.instanceMatchCriteria))
                - message: a term with id cannot also have tags or ownerID or instanceMatchCriteria
                  rule: >-
                    size(self) == 0 || !self.all(t, has(t.id) && (has(t.tags) || has(t.ownerID) ||
                    has(t.instanceMatchCriteria)))
              connectionTracking:
                description: How long idle connections are tracked. Needs a Nitro instance.
                properties:
                  tcpEstablishedTimeout:
                    description: Seconds, for established TCP connections.
                    format: int32
                    maximum: 432000.0
                    minimum: 60.0
                    type: integer
                  udpStreamTimeout:
                    description: Seconds, for UDP flows that have seen more than one exchange.
                    format: int32
                    maximum: 180.0
                    minimum: 60.0
                    type: integer
                  udpTimeout:
                    description: Seconds, for other UDP flows.
                    format: int32
                    maximum: 60.0
                    minimum: 30.0
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: set at least one timeout
                  rule: >-
                    has(self.tcpEstablishedTimeout) || has(self.udpStreamTimeout) ||
                    has(self.udpTimeout)
              context:
                description: Passed to CreateFleet as its Context, a field that AWS reserves.
                type: string
              cpuOptions:
                description: Settings of the processor.
                properties:
                  nestedVirtualization:
                    description: Whether the instance can run virtual machines. Only some types can.
                    enum:
                    - enabled
                    - disabled
                    type: string
                type: object
              detailedMonitoring:
                description: Whether CloudWatch gets metrics every minute.
                type: boolean
              instanceProfile:
                description: An instance profile of your own, in place of `role`.
                minLength: 1
                type: string
              instanceStorePolicy:
                description: RAID0 puts pods' ephemeral storage on the instance store.
                enum:
                - RAID0
                type: string
              ipPrefixCount:
                description: How many address prefixes each network interface starts with.
                format: int32
                minimum: 0.0
                type: integer
              kubelet:
                description: Settings of the kubelet.
                properties:
                  clusterDNS:
                    description: >-
                      The DNS servers that pods use. The default is the address of the kube-dns
                      Service.
                    items:
                      type: string
                    type: array
                  cpuCFSQuota:
                    description: Whether CPU limits are enforced.
                    type: boolean
                  evictionHard:
                    additionalProperties:
                      pattern: >-
                        ^([0-9]{1,2}(\.[0-9]{1,2})?|100(\.0{1,2})?)%$|^\+?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      type: string
                    description: By signal, the quantity or percentage below which pods are evicted at once.
                    maxProperties: 6
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        the keys can be memory.available, nodefs.available, nodefs.inodesFree,
                        imagefs.available, imagefs.inodesFree, pid.available
                      rule: >-
                        self.all(k, k in ["memory.available", "nodefs.available", "nodefs.inodesFree",
                        "imagefs.available", "imagefs.inodesFree", "pid.available"])
                  evictionMaxPodGracePeriod:
                    description: The most seconds that a pod gets to stop in a soft eviction.
                    format: int32
                    type: integer
                  evictionSoft:
                    additionalProperties:
                      pattern: >-
                        ^([0-9]{1,2}(\.[0-9]{1,2})?|100(\.0{1,2})?)%$|^\+?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      type: string
                    description: >-
                      By signal, the quantity or percentage below which pods are evicted after a
                      grace period.
                    maxProperties: 6
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        the keys can be memory.available, nodefs.available, nodefs.inodesFree,
                        imagefs.available, imagefs.inodesFree, pid.available
                      rule: >-
                        self.all(k, k in ["memory.available", "nodefs.available", "nodefs.inodesFree",
                        "imagefs.available", "imagefs.inodesFree", "pid.available"])
                  evictionSoftGracePeriod:
                    additionalProperties:
                      pattern: ^(0|([0-9.]+(ns|us|µs|ms|s|m|h))+)$
                      type: string
                    description: By signal, that grace period.
                    maxProperties: 6
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        the keys can be memory.available, nodefs.available, nodefs.inodesFree,
                        imagefs.available, imagefs.inodesFree, pid.available
                      rule: >-
                        self.all(k, k in ["memory.available", "nodefs.available", "nodefs.inodesFree",
                        "imagefs.available", "imagefs.inodesFree", "pid.available"])
                  imageGCHighThresholdPercent:
                    description: The disk usage at which unused images start to be removed.
                    format: int32
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  imageGCLowThresholdPercent:
                    description: The disk usage at which that stops.
                    format: int32
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  kubeReserved:
                    additionalProperties:
                      pattern: ^[^-][\s\S]{0,511}$
                      type: string
                    description: >-
                      What is kept for the kubelet and the container runtime, as quantities or CEL
                      expressions.
                    maxProperties: 4
                    type: object
                    x-kubernetes-validations:
                    - message: the keys can be cpu, memory, ephemeral-storage, pid
                      rule: self.all(k, k in ["cpu", "memory", "ephemeral-storage", "pid"])
                  maxPods:
                    description: >-
                      The most pods on a node, or a CEL expression for that. The default is what its
                      network interfaces can address.
                    maxLength: 512
                    minimum: 0.0
                    x-kubernetes-int-or-string: true
                  podsPerCore:
                    description: The most pods for each vCPU. Bottlerocket ignores it.
                    format: int32
                    minimum: 0.0
                    type: integer
                  systemReserved:
                    additionalProperties:
                      pattern: ^[^-][\s\S]{0,511}$
                      type: string
                    description: What is kept for the operating system, as quantities or CEL expressions.
                    maxProperties: 4
                    type: object
                    x-kubernetes-validations:
                    - message: the keys can be cpu, memory, ephemeral-storage, pid
                      rule: self.all(k, k in ["cpu", "memory", "ephemeral-storage", "pid"])
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: imageGCHighThresholdPercent must be above imageGCLowThresholdPercent
                  rule: "!has(self.imageGCHighThresholdPercent) || !has(self.imageGCLowThresholdPercent) || self.imageGCHighThresholdPercent > self.imageGCLowThresholdPercent"
                - message: each signal of evictionSoft needs an evictionSoftGracePeriod
                  rule: "!has(self.evictionSoft) || self.evictionSoft.all(k, has(self.evictionSoftGracePeriod) && k in self.evictionSoftGracePeriod)"
                - message: each signal of evictionSoftGracePeriod needs an evictionSoft
                  rule: "!has(self.evictionSoftGracePeriod) || self.evictionSoftGracePeriod.all(k, has(self.evictionSoft) && k in self.evictionSoft)"
              metadataOptions:
                default:
                  httpEndpoint: enabled
                  httpProtocolIPv6: disabled
                  httpPutResponseHopLimit: 1
                  httpTokens: required
                description: Settings of the instance metadata service.
                properties:
                  httpEndpoint:
                    default: enabled
                    description: Whether the service answers at all.
                    enum:
                    - enabled
                    - disabled
                    type: string
                  httpProtocolIPv6:
                    default: disabled
                    description: Whether it also answers over IPv6.
                    enum:
                    - enabled
                    - disabled
                    type: string
                  httpPutResponseHopLimit:
                    default: 1
                    description: How many hops a token may travel. At 1, only pods on the host's network get one.
                    format: int32
                    maximum: 64.0
                    minimum: 1.0
                    type: integer
                  httpTokens:
                    default: required
                    description: "`required` allows only IMDSv2."
                    enum:
                    - required
                    - optional
                    type: string
                type: object
              networkInterfaces:
                description: The network interfaces, in place of the single default one.
                items:
                  properties:
                    deviceIndex:
                      description: Its place on that card.
                      format: int32
                      minimum: 0.0
                      type: integer
                    interfaceType:
                      description: "`efa-only` has no IP address."
                      enum:
                      - interface
                      - efa-only
                      type: string
                    networkCardIndex:
                      description: The card that it is on.
                      format: int32
                      minimum: 0.0
                      type: integer
                  required:
                  - deviceIndex
                  - interfaceType
                  - networkCardIndex
                  type: object
                maxItems: 150
                type: array
                x-kubernetes-validations:
                - message: device 0 of card 0 must be there, with the type interface
                  rule: >-
                    size(self) == 0 || self.exists(i, i.networkCardIndex == 0 && i.deviceIndex == 0
                    && i.interfaceType == 'interface')
                - message: two interfaces have the same networkCardIndex and deviceIndex
                  rule: >-
                    self.all(a, self.exists_one(b, a.networkCardIndex == b.networkCardIndex &&
                    a.deviceIndex == b.deviceIndex))
                - message: a card can have only one efa-only interface
                  rule: >-
                    self.all(a, a.interfaceType != 'efa-only' || self.exists_one(b,
                    a.networkCardIndex == b.networkCardIndex && b.interfaceType == 'efa-only'))
              placementGroupSelector:
                description: The placement group to launch into.
                properties:
                  id:
                    description: The group's ID.
                    pattern: ^pg-[0-9a-z]+$
                    type: string
                  name:
                    description: The group's name.
                    minLength: 1
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of name and id
                  rule: has(self.name) != has(self.id)
              role:
                description: The nodes' IAM role, for which Tenon keeps an instance profile.
                minLength: 1
                type: string
              securityGroupSelectorTerms:
                description: "The security groups to attach: all that match any term."
                items:
                  properties:
                    id:
                      description: The group's ID.
                      pattern: sg-[0-9a-z]+
                      type: string
                    name:
                      description: The group's name, not its Name tag.
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that the group has. The value `*` matches any.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: a tag needs a key and a value
                        rule: self.all(k, k != '' && self[k] != '')
                  type: object
                maxItems: 30
                type: array
                x-kubernetes-validations:
                - message: at least one term is needed
                  rule: size(self) > 0
                - message: a term needs one of tags, id, name
                  rule: self.all(t, has(t.tags) || has(t.id) || has(t.name))
                - message: a term with id cannot also have tags or name
                  rule: size(self) == 0 || !self.all(t, has(t.id) && (has(t.tags) || has(t.name)))
                - message: a term with name cannot also have tags or id
                  rule: size(self) == 0 || !self.all(t, has(t.name) && (has(t.tags) || has(t.id)))
              subnetSelectorTerms:
                description: "The subnets to launch in: those that match any term."
                items:
                  properties:
                    id:
                      description: The subnet's ID.
                      pattern: subnet-[0-9a-z]+
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that the subnet has. The value `*` matches any.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: a tag needs a key and a value
                        rule: self.all(k, k != '' && self[k] != '')
                  type: object
                maxItems: 30
                type: array
                x-kubernetes-validations:
                - message: at least one term is needed
                  rule: size(self) > 0
                - message: a term needs one of tags, id
                  rule: self.all(t, has(t.tags) || has(t.id))
                - message: a term with id cannot also have tags
                  rule: size(self) == 0 || !self.all(t, has(t.id) && (has(t.tags)))
              tags:
                additionalProperties:
                  type: string
                description: >-
                  Put on instances, volumes, network interfaces, fleets, launch templates and
                  instance profiles.
                type: object
                x-kubernetes-validations:
                - message: a tag needs a key
                  rule: "!('' in self)"
                - message: tags under kubernetes.io/cluster are reserved
                  rule: self.all(k, !k.startsWith('kubernetes.io/cluster'))
                - message: the tag eks:eks-cluster-name is reserved
                  rule: "!('eks:eks-cluster-name' in self)"
                - message: the tag karpenter.sh/nodepool is reserved
                  rule: "!('karpenter.sh/nodepool' in self)"
                - message: the tag karpenter.sh/nodeclaim is reserved
                  rule: "!('karpenter.sh/nodeclaim' in self)"
                - message: the tag karpenter.k8s.aws/ec2nodeclass is reserved
                  rule: "!('karpenter.k8s.aws/ec2nodeclass' in self)"
              userData:
                description: >-
                  Merged with what Tenon generates for the family. Under Custom it is all that
                  the instance gets.
                type: string
            required:
            - amiSelectorTerms
            - securityGroupSelectorTerms
            - subnetSelectorTerms
            type: object
            x-kubernetes-validations:
            - message: set exactly one of role and instanceProfile
              rule: has(self.role) != has(self.instanceProfile)
            - message: amiFamily is needed unless amiSelectorTerms has an alias
              rule: has(self.amiFamily) || self.amiSelectorTerms.exists(t, has(t.alias))
            - message: with an alias of al2, amiFamily can only be AL2 or Custom
              rule: "!has(self.amiFamily) || self.amiFamily in ['AL2', 'Custom'] || !self.amiSelectorTerms.exists(t, has(t.alias) && t.alias.startsWith('al2@'))"
            - message: with an alias of al2023, amiFamily can only be AL2023 or Custom
              rule: "!has(self.amiFamily) || self.amiFamily in ['AL2023', 'Custom'] || !self.amiSelectorTerms.exists(t, has(t.alias) && t.alias.startsWith('al2023@'))"
            - message: with an alias of bottlerocket, amiFamily can only be Bottlerocket or Custom
              rule: "!has(self.amiFamily) || self.amiFamily in ['Bottlerocket', 'Custom'] || !self.amiSelectorTerms.exists(t, has(t.alias) && t.alias.startsWith('bottlerocket@'))"
            - message: with an alias of windows2019, amiFamily can only be Windows2019 or Custom
              rule: "!has(self.amiFamily) || self.amiFamily in ['Windows2019', 'Custom'] || !self.amiSelectorTerms.exists(t, has(t.alias) && t.alias.startsWith('windows2019@'))"
            - message: with an alias of windows2022, amiFamily can only be Windows2022 or Custom
              rule: "!has(self.amiFamily) || self.amiFamily in ['Windows2022', 'Custom'] || !self.amiSelectorTerms.exists(t, has(t.alias) && t.alias.startsWith('windows2022@'))"
            - message: with an alias of windows2025, amiFamily can only be Windows2025 or Custom
              rule: "!has(self.amiFamily) || self.amiFamily in ['Windows2025', 'Custom'] || !self.amiSelectorTerms.exists(t, has(t.alias) && t.alias.startsWith('windows2025@'))"
          status:
            description: What the selectors found, and whether instances can be launched.
            properties:
              amis:
                description: >-
                  The AMIs, newest first. An instance type boots the first whose requirements it
                  meets.
                items:
                  properties:
                    deprecated:
                      description: Whether its owner has deprecated it.
                      type: boolean
                    id:
                      description: The AMI's ID.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    requirements:
                      description: What an instance type must be to boot it.
                      items:
                        properties:
                          key:
                            description: The label's key.
                            type: string
                          operator:
                            description: In, Exists or DoesNotExist.
                            type: string
                          values:
                            description: The values, for In.
                            items:
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - key
                        - operator
                        type: object
                      type: array
                  required:
                  - id
                  - requirements
                  type: object
                type: array
              capacityReservations:
                description: The active capacity reservations.
                items:
                  properties:
                    availabilityZone:
                      description: Its zone's name.
                      type: string
                    endTime:
                      description: When it ends, if ever.
                      format: date-time
                      type: string
                    id:
                      description: The reservation's ID.
                      pattern: ^cr-[0-9a-z]+$
                      type: string
                    instanceMatchCriteria:
                      description: Whether it takes any matching instance, or only those that name it.
                      enum:
                      - open
                      - targeted
                      type: string
                    instanceType:
                      description: The one type that it holds.
                      type: string
                    interruptible:
                      description: Whether its owner can take the instances back.
                      type: boolean
                    ownerID:
                      description: The account that owns it.
                      pattern: ^[0-9]{12}$
                      type: string
                    reservationType:
                      default: default
                      description: An ordinary reservation, or a capacity block.
                      enum:
                      - default
                      - capacity-block
                      type: string
                    state:
                      default: active
                      description: A capacity block is expiring for its last 40 minutes, and launches nothing more.
                      enum:
                      - active
                      - expiring
                      type: string
                  required:
                  - availabilityZone
                  - id
                  - instanceMatchCriteria
                  - instanceType
                  - ownerID
                  type: object
                type: array
              conditions:
                description: Ready, and the conditions that it sums up.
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
              instanceProfile:
                description: The instance profile that new instances get.
                type: string
              securityGroups:
                description: The security groups.
                items:
                  properties:
                    id:
                      description: The group's ID.
                      type: string
                    name:
                      description: Its name.
                      type: string
                  required:
                  - id
                  type: object
                type: array
              subnets:
                description: The subnets, with the most free addresses first.
                items:
                  properties:
                    id:
                      description: The subnet's ID.
                      type: string
                    zone:
                      description: Its zone's name.
                      type: string
                    zoneID:
                      description: Its zone's ID, which is the same in every account.
                      type: string
                  required:
                  - id
                  - zone
                  type: object
                type: array
            type: object
        required:
        - spec
        title: Ec2NodeClass
        type: object
    served: true
    storage: true
    subresources:
      status: {}
