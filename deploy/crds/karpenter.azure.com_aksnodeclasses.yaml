# Generated from services/provider-azure/src/crd. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: aksnodeclasses.karpenter.azure.com
spec:
  group: karpenter.azure.com
  names:
    categories:
    - karpenter
    - nap
    kind: AKSNodeClass
    plural: aksnodeclasses
    shortNames:
    - aksnc
    - aksncs
    singular: aksnodeclass
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.imageFamily
      name: ImageFamily
      priority: 1
      type: string
    deprecated: true
    deprecationWarning: karpenter.azure.com/v1alpha2 is deprecated; use v1beta1
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: >-
          An AKSNodeClass holds the settings of a pool's nodes that are particular to
          Azure.
        properties:
          spec:
            description: What the nodes look like.
            properties:
              artifactStreaming:
                description: Starting containers before their images are wholly pulled.
                properties:
                  enabled:
                    description: Only amd64 sizes are used if so.
                    type: boolean
                type: object
              fipsMode:
                description: Whether to use images whose cryptography is validated under FIPS 140.
                enum:
                - FIPS
                - Disabled
                type: string
              gpu:
                description: For sizes with GPUs.
                properties:
                  mode:
                    default: Driver
                    description: >-
                      Driver installs NVIDIA's driver, and leaves out other makers' GPUs. None leaves
                      drivers to you.
                    enum:
                    - Driver
                    - None
                    type: string
                type: object
              imageFamily:
                default: Ubuntu
                description: The operating system. Ubuntu follows the version that AKS prefers.
                enum:
                - Ubuntu
                - Ubuntu2204
                - Ubuntu2404
                - AzureLinux
                type: string
              kubelet:
                description: Settings of the kubelet.
                properties:
                  allowedUnsafeSysctls:
                    description: The unsafe sysctls that pods may set, by name or with a final *.
                    items:
                      type: string
                    type: array
                  containerLogMaxFiles:
                    default: 5
                    description: How many log files a container keeps.
                    format: int32
                    minimum: 2.0
                    type: integer
                  containerLogMaxSize:
                    default: 50Mi
                    description: The size at which a container's log is rotated.
                    pattern: ^\d+[EPTGMK]i?$
                    type: string
                  cpuCFSQuota:
                    default: true
                    description: Whether CPU limits are enforced.
                    type: boolean
                  cpuCFSQuotaPeriod:
                    default: 100ms
                    description: The period over which they are.
                    type: string
                  cpuManagerPolicy:
                    default: none
                    description: With static, Guaranteed pods that request whole CPUs get their own.
                    enum:
                    - none
                    - static
                    type: string
                  failSwapOn:
                    description: Whether the kubelet refuses to run with swap.
                    type: boolean
                  imageGCHighThresholdPercent:
                    description: Unused images are removed once the disk is this full.
                    format: int32
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  imageGCLowThresholdPercent:
                    description: They are removed until it is only this full.
                    format: int32
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  podPidsLimit:
                    description: The most processes in a pod, or -1 for no limit.
                    format: int64
                    type: integer
                  topologyManagerPolicy:
                    default: none
                    description: How strictly a pod's resources are kept to one NUMA node.
                    enum:
                    - restricted
                    - best-effort
                    - none
                    - single-numa-node
                    type: string
                type: object
                x-kubernetes-validations:
                - message: imageGCLowThresholdPercent must be < imageGCHighThresholdPercent
                  rule: "!has(self.imageGCLowThresholdPercent) || !has(self.imageGCHighThresholdPercent) || self.imageGCLowThresholdPercent < self.imageGCHighThresholdPercent"
              linuxOSConfig:
                description: Settings of the kernel.
                properties:
                  swapFileSize:
                    description: The size of a swap file, such as 2Gi.
                    pattern: ^\d+[EPTGMK]i?$
                    type: string
                  sysctls:
                    description: Kernel parameters. Each one's description is its name in the kernel.
                    properties:
                      fsAioMaxNr:
                        description: fs.aio-max-nr
                        format: int32
                        maximum: 6553500.0
                        minimum: 65536.0
                        type: integer
                      fsFileMax:
                        description: fs.file-max
                        format: int32
                        maximum: 12000500.0
                        minimum: 8192.0
                        type: integer
                      fsInotifyMaxUserWatches:
                        description: fs.inotify.max_user_watches
                        format: int32
                        maximum: 2097152.0
                        minimum: 781250.0
                        type: integer
                      fsNrOpen:
                        description: fs.nr_open
                        format: int32
                        maximum: 20000500.0
                        minimum: 8192.0
                        type: integer
                      kernelThreadsMax:
                        description: kernel.threads-max
                        format: int32
                        maximum: 513785.0
                        minimum: 20.0
                        type: integer
                      netCoreNetdevMaxBacklog:
                        description: net.core.netdev_max_backlog
                        format: int32
                        maximum: 3240000.0
                        minimum: 1000.0
                        type: integer
                      netCoreOptmemMax:
                        description: net.core.optmem_max
                        format: int32
                        maximum: 4194304.0
                        minimum: 20480.0
                        type: integer
                      netCoreRmemDefault:
                        description: net.core.rmem_default
                        format: int32
                        maximum: 134217728.0
                        minimum: 212992.0
                        type: integer
                      netCoreRmemMax:
                        description: net.core.rmem_max
                        format: int32
                        maximum: 134217728.0
                        minimum: 212992.0
                        type: integer
                      netCoreSomaxconn:
                        description: net.core.somaxconn
                        format: int32
                        maximum: 3240000.0
                        minimum: 4096.0
                        type: integer
                      netCoreWmemDefault:
                        description: net.core.wmem_default
                        format: int32
                        maximum: 134217728.0
                        minimum: 212992.0
                        type: integer
                      netCoreWmemMax:
                        description: net.core.wmem_max
                        format: int32
                        maximum: 134217728.0
                        minimum: 212992.0
                        type: integer
                      netIPv4IPLocalPortRange:
                        description: net.ipv4.ip_local_port_range, such as "32768 60999"
                        pattern: ^\d+ \d+$
                        type: string
                      netIPv4NeighDefaultGcThresh1:
                        description: net.ipv4.neigh.default.gc_thresh1
                        format: int32
                        maximum: 80000.0
                        minimum: 128.0
                        type: integer
                      netIPv4NeighDefaultGcThresh2:
                        description: net.ipv4.neigh.default.gc_thresh2
                        format: int32
                        maximum: 90000.0
                        minimum: 512.0
                        type: integer
                      netIPv4NeighDefaultGcThresh3:
                        description: net.ipv4.neigh.default.gc_thresh3
                        format: int32
                        maximum: 100000.0
                        minimum: 1024.0
                        type: integer
                      netIPv4TCPFinTimeout:
                        description: net.ipv4.tcp_fin_timeout
                        format: int32
                        maximum: 120.0
                        minimum: 5.0
                        type: integer
                      netIPv4TCPKeepaliveIntvl:
                        description: net.ipv4.tcp_keepalive_intvl
                        format: int32
                        maximum: 90.0
                        minimum: 10.0
                        type: integer
                      netIPv4TCPKeepaliveProbes:
                        description: net.ipv4.tcp_keepalive_probes
                        format: int32
                        maximum: 15.0
                        minimum: 1.0
                        type: integer
                      netIPv4TCPKeepaliveTime:
                        description: net.ipv4.tcp_keepalive_time
                        format: int32
                        maximum: 432000.0
                        minimum: 30.0
                        type: integer
                      netIPv4TCPMaxSynBacklog:
                        description: net.ipv4.tcp_max_syn_backlog
                        format: int32
                        maximum: 3240000.0
                        minimum: 128.0
                        type: integer
                      netIPv4TCPMaxTwBuckets:
                        description: net.ipv4.tcp_max_tw_buckets
                        format: int32
                        maximum: 1440000.0
                        minimum: 8000.0
                        type: integer
                      netIPv4TCPTwReuse:
                        description: net.ipv4.tcp_tw_reuse
                        type: boolean
                      netNetfilterNfConntrackBuckets:
                        description: net.netfilter.nf_conntrack_buckets
                        format: int32
                        maximum: 524288.0
                        minimum: 65536.0
                        type: integer
                      netNetfilterNfConntrackMax:
                        description: net.netfilter.nf_conntrack_max
                        format: int32
                        maximum: 2097152.0
                        minimum: 131072.0
                        type: integer
                      vmMaxMapCount:
                        description: vm.max_map_count
                        format: int32
                        maximum: 262144.0
                        minimum: 65530.0
                        type: integer
                      vmSwappiness:
                        description: vm.swappiness
                        format: int32
                        maximum: 100.0
                        minimum: 0.0
                        type: integer
                      vmVfsCachePressure:
                        description: vm.vfs_cache_pressure
                        format: int32
                        maximum: 100.0
                        minimum: 0.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: netCoreRmemDefault must be <= netCoreRmemMax
                      rule: "!has(self.netCoreRmemDefault) || !has(self.netCoreRmemMax) || self.netCoreRmemDefault <= self.netCoreRmemMax"
                    - message: netCoreWmemDefault must be <= netCoreWmemMax
                      rule: "!has(self.netCoreWmemDefault) || !has(self.netCoreWmemMax) || self.netCoreWmemDefault <= self.netCoreWmemMax"
                    - message: netIPv4NeighDefaultGcThresh1 must be <= netIPv4NeighDefaultGcThresh2
                      rule: "!has(self.netIPv4NeighDefaultGcThresh1) || !has(self.netIPv4NeighDefaultGcThresh2) || self.netIPv4NeighDefaultGcThresh1 <= self.netIPv4NeighDefaultGcThresh2"
                    - message: netIPv4NeighDefaultGcThresh2 must be <= netIPv4NeighDefaultGcThresh3
                      rule: "!has(self.netIPv4NeighDefaultGcThresh2) || !has(self.netIPv4NeighDefaultGcThresh3) || self.netIPv4NeighDefaultGcThresh2 <= self.netIPv4NeighDefaultGcThresh3"
                    - message: the first local port must be from 1024 to 60999
                      rule: "!has(self.netIPv4IPLocalPortRange) || (1024 <= int(self.netIPv4IPLocalPortRange.split(' ')[0]) && int(self.netIPv4IPLocalPortRange.split(' ')[0]) <= 60999)"
                    - message: the last local port must be from 32768 to 65535
                      rule: "!has(self.netIPv4IPLocalPortRange) || (32768 <= int(self.netIPv4IPLocalPortRange.split(' ')[1]) && int(self.netIPv4IPLocalPortRange.split(' ')[1]) <= 65535)"
                    - message: the first local port may not be above the last
                      rule: "!has(self.netIPv4IPLocalPortRange) || (int(self.netIPv4IPLocalPortRange.split(' ')[0]) <= int(self.netIPv4IPLocalPortRange.split(' ')[1]))"
                  transparentHugePageDefrag:
                    description: When memory is compacted to make them.
                    enum:
                    - always
                    - defer
                    - defer+madvise
                    - madvise
                    - never
                    type: string
                  transparentHugePageEnabled:
                    description: When transparent huge pages are used.
                    enum:
                    - always
                    - madvise
                    - never
                    type: string
                type: object
              localDNS:
                description: A caching DNS proxy on each node.
                properties:
                  kubeDNSOverrides:
                    description: For pods with dnsPolicy ClusterFirst.
                    items:
                      properties:
                        cacheDuration:
                          description: The longest that an answer is cached.
                          pattern: ^([0-9]+(s|m|h))+$
                          type: string
                        forwardDestination:
                          description: The next server.
                          enum:
                          - ClusterCoreDNS
                          - VnetDNS
                          type: string
                        forwardPolicy:
                          description: How to choose among several.
                          enum:
                          - Sequential
                          - RoundRobin
                          - Random
                          type: string
                        maxConcurrent:
                          description: The most queries at once.
                          format: int32
                          minimum: 0.0
                          type: integer
                        protocol:
                          description: How to reach the next server.
                          enum:
                          - PreferUDP
                          - ForceTCP
                          type: string
                        queryLogging:
                          description: Whether to log every query, or only errors.
                          enum:
                          - Error
                          - Log
                          type: string
                        serveStale:
                          description: >-
                            Whether to serve an expired answer at once, after trying the next server, or
                            never.
                          enum:
                          - Verify
                          - Immediate
                          - Disable
                          type: string
                        serveStaleDuration:
                          description: How long after that it may still be served.
                          pattern: ^([0-9]+(s|m|h))+$
                          type: string
                        zone:
                          description: The names that this applies to.
                          maxLength: 254
                          minLength: 1
                          pattern: >-
                            ^(\.|[A-Za-z0-9]([-\w]{0,61}[A-Za-z0-9])?(\.[A-Za-z0-9]([-\w]{0,61}[A-Za-z0-9])?)*\.?)$
                          type: string
                      required:
                      - cacheDuration
                      - forwardDestination
                      - forwardPolicy
                      - maxConcurrent
                      - protocol
                      - queryLogging
                      - serveStale
                      - serveStaleDuration
                      - zone
                      type: object
                      x-kubernetes-validations:
                      - message: VnetDNS does not know cluster.local
                        rule: self.forwardDestination != 'VnetDNS' || !self.zone.endsWith('cluster.local')
                      - message: "serveStale: Verify does not work with ForceTCP"
                        rule: self.protocol != 'ForceTCP' || self.serveStale != 'Verify'
                    maxItems: 100
                    type: array
                    x-kubernetes-list-map-keys:
                    - zone
                    x-kubernetes-list-type: map
                    x-kubernetes-validations:
                    - message: the zones . and cluster.local are needed
                      rule: self.exists(o, o.zone == '.') && self.exists(o, o.zone == 'cluster.local')
                  mode:
                    description: >-
                      Required runs it, on sizes with 4 vCPUs or more. Preferred only keeps it where
                      it runs already.
                    enum:
                    - Preferred
                    - Required
                    - Disabled
                    type: string
                  vnetDNSOverrides:
                    description: For the kubelet, and pods with dnsPolicy Default.
                    items:
                      properties:
                        cacheDuration:
                          description: The longest that an answer is cached.
                          pattern: ^([0-9]+(s|m|h))+$
                          type: string
                        forwardDestination:
                          description: The next server.
                          enum:
                          - ClusterCoreDNS
                          - VnetDNS
                          type: string
                        forwardPolicy:
                          description: How to choose among several.
                          enum:
                          - Sequential
                          - RoundRobin
                          - Random
                          type: string
                        maxConcurrent:
                          description: The most queries at once.
                          format: int32
                          minimum: 0.0
                          type: integer
                        protocol:
                          description: How to reach the next server.
                          enum:
                          - PreferUDP
                          - ForceTCP
                          type: string
                        queryLogging:
                          description: Whether to log every query, or only errors.
                          enum:
                          - Error
                          - Log
                          type: string
                        serveStale:
                          description: >-
                            Whether to serve an expired answer at once, after trying the next server, or
                            never.
                          enum:
                          - Verify
                          - Immediate
                          - Disable
                          type: string
                        serveStaleDuration:
                          description: How long after that it may still be served.
                          pattern: ^([0-9]+(s|m|h))+$
                          type: string
                        zone:
                          description: The names that this applies to.
                          maxLength: 254
                          minLength: 1
                          pattern: >-
                            ^(\.|[A-Za-z0-9]([-\w]{0,61}[A-Za-z0-9])?(\.[A-Za-z0-9]([-\w]{0,61}[A-Za-z0-9])?)*\.?)$
                          type: string
                      required:
                      - cacheDuration
                      - forwardDestination
                      - forwardPolicy
                      - maxConcurrent
                      - protocol
                      - queryLogging
                      - serveStale
                      - serveStaleDuration
                      - zone
                      type: object
                      x-kubernetes-validations:
                      - message: VnetDNS does not know cluster.local
                        rule: self.forwardDestination != 'VnetDNS' || !self.zone.endsWith('cluster.local')
                      - message: "serveStale: Verify does not work with ForceTCP"
                        rule: self.protocol != 'ForceTCP' || self.serveStale != 'Verify'
                    maxItems: 100
                    type: array
                    x-kubernetes-list-map-keys:
                    - zone
                    x-kubernetes-list-type: map
                    x-kubernetes-validations:
                    - message: the zones . and cluster.local are needed
                      rule: self.exists(o, o.zone == '.') && self.exists(o, o.zone == 'cluster.local')
                    - message: here, only zones under cluster.local may go to ClusterCoreDNS
                      rule: >-
                        self.all(o, o.forwardDestination != 'ClusterCoreDNS' ||
                        o.zone.endsWith('cluster.local'))
                required:
                - kubeDNSOverrides
                - mode
                - vnetDNSOverrides
                type: object
              maxPods:
                description: >-
                  The most pods on a node. Absent for 30 where pods take addresses from the
                  subnet, and 250 elsewhere.
                format: int32
                maximum: 250.0
                minimum: 10.0
                type: integer
              osDiskSizeGB:
                default: 128
                description: The size of the OS disk. It is ephemeral on the sizes that have room for it.
                format: int32
                maximum: 2048.0
                minimum: 30.0
                type: integer
              security:
                description: Protection of the machines.
                properties:
                  encryptionAtHost:
                    description: Encrypt temporary disks and caches on the host. Only sizes that can are used.
                    type: boolean
                  trustedLaunch:
                    description: Either setting turns Trusted Launch on, which needs a size of generation 2.
                    properties:
                      secureBoot:
                        description: Boot only signed systems and drivers.
                        type: boolean
                      vtpm:
                        description: Give the machine a virtual TPM.
                        type: boolean
                    type: object
                type: object
              tags:
                additionalProperties:
                  type: string
                description: >-
                  Tags for the nodes' resources. A change is applied to running nodes, and
                  replaces none.
                type: object
                x-kubernetes-validations:
                - message: a tag's key may have at most 512 characters
                  rule: self.all(k, size(k) <= 512)
                - message: a tag's key may not hold < > % & or ?
                  rule: self.all(k, !k.matches('[<>%&?]'))
                - message: a tag's key may not hold a backslash
                  rule: self.all(k, !k.contains('\\'))
                - message: a tag's value may have at most 256 characters
                  rule: self.all(k, size(self[k]) <= 256)
              vnetSubnetID:
                description: >-
                  The nodes' subnet, which must be in the cluster's virtual network. Absent for
                  the cluster's own.
                pattern: >-
                  (?i)^/subscriptions/[^/]+/resourceGroups/[-a-z0-9_().]{0,89}[-a-z0-9_()]/providers/Microsoft\.Network/virtualNetworks/[^/]+/subnets/[^/]+$
                type: string
            type: object
            x-kubernetes-validations:
            - message: Ubuntu2404 has no FIPS image
              rule: "!(has(self.fipsMode) && self.fipsMode == 'FIPS' && self.imageFamily == 'Ubuntu2404')"
            - message: FIPS on Ubuntu2204 needs security.trustedLaunch
              rule: "!(has(self.fipsMode) && self.fipsMode == 'FIPS' && self.imageFamily == 'Ubuntu2204') || (has(self.security) && has(self.security.trustedLaunch) && (has(self.security.trustedLaunch.vtpm) && self.security.trustedLaunch.vtpm || has(self.security.trustedLaunch.secureBoot) && self.security.trustedLaunch.secureBoot))"
            - message: FIPS on AzureLinux cannot have security.trustedLaunch
              rule: "!(has(self.fipsMode) && self.fipsMode == 'FIPS' && self.imageFamily == 'AzureLinux' && (has(self.security) && has(self.security.trustedLaunch) && (has(self.security.trustedLaunch.vtpm) && self.security.trustedLaunch.vtpm || has(self.security.trustedLaunch.secureBoot) && self.security.trustedLaunch.secureBoot)))"
            - message: "linuxOSConfig.swapFileSize needs kubelet.failSwapOn: false"
              rule: "!(has(self.linuxOSConfig) && has(self.linuxOSConfig.swapFileSize)) || (has(self.kubelet) && has(self.kubelet.failSwapOn) && !self.kubelet.failSwapOn)"
          status:
            description: What the class resolves to.
            properties:
              conditions:
                description: Ready is true when all the others are.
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
              images:
                description: The images for new nodes. A size gets the first that suits it.
                items:
                  properties:
                    id:
                      description: The ID of a version in a gallery.
                      type: string
                    requirements:
                      description: The sizes that can boot it.
                      items:
                        properties:
                          key:
                            description: A label's key.
                            type: string
                          operator:
                            description: How its value relates to `values`.
                            type: string
                          values:
                            description: The values.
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
              kubernetesVersion:
                description: The version of new nodes. It never goes down.
                type: string
              localDNSState:
                description: Whether new nodes run LocalDNS.
                enum:
                - Enabled
                - Disabled
                type: string
            type: object
        title: AksNodeClass
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.imageFamily
      name: ImageFamily
      priority: 1
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: >-
          An AKSNodeClass holds the settings of a pool's nodes that are particular to
          Azure.
        properties:
          spec:
            description: What the nodes look like.
            properties:
              artifactStreaming:
                description: Starting containers before their images are wholly pulled.
                properties:
                  enabled:
                    description: Only amd64 sizes are used if so.
                    type: boolean
                type: object
              fipsMode:
                description: Whether to use images whose cryptography is validated under FIPS 140.
                enum:
                - FIPS
                - Disabled
                type: string
              gpu:
                description: For sizes with GPUs.
                properties:
                  mode:
                    default: Driver
                    description: >-
                      Driver installs NVIDIA's driver, and leaves out other makers' GPUs. None leaves
                      drivers to you.
                    enum:
                    - Driver
                    - None
                    type: string
                type: object
              imageFamily:
                default: Ubuntu
                description: The operating system. Ubuntu follows the version that AKS prefers.
                enum:
                - Ubuntu
                - Ubuntu2204
                - Ubuntu2404
                - AzureLinux
                type: string
              kubelet:
                description: Settings of the kubelet.
                properties:
                  allowedUnsafeSysctls:
                    description: The unsafe sysctls that pods may set, by name or with a final *.
                    items:
                      type: string
                    type: array
                  containerLogMaxFiles:
                    default: 5
                    description: How many log files a container keeps.
                    format: int32
                    minimum: 2.0
                    type: integer
                  containerLogMaxSize:
                    default: 50Mi
                    description: The size at which a container's log is rotated.
                    pattern: ^\d+[EPTGMK]i?$
                    type: string
                  cpuCFSQuota:
                    default: true
                    description: Whether CPU limits are enforced.
                    type: boolean
                  cpuCFSQuotaPeriod:
                    default: 100ms
                    description: The period over which they are.
                    type: string
                  cpuManagerPolicy:
                    default: none
                    description: With static, Guaranteed pods that request whole CPUs get their own.
                    enum:
                    - none
                    - static
                    type: string
                  failSwapOn:
                    description: Whether the kubelet refuses to run with swap.
                    type: boolean
                  imageGCHighThresholdPercent:
                    description: Unused images are removed once the disk is this full.
                    format: int32
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  imageGCLowThresholdPercent:
                    description: They are removed until it is only this full.
                    format: int32
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  podPidsLimit:
                    description: The most processes in a pod, or -1 for no limit.
                    format: int64
                    type: integer
                  topologyManagerPolicy:
                    default: none
                    description: How strictly a pod's resources are kept to one NUMA node.
                    enum:
                    - restricted
                    - best-effort
                    - none
                    - single-numa-node
                    type: string
                type: object
                x-kubernetes-validations:
                - message: imageGCLowThresholdPercent must be < imageGCHighThresholdPercent
                  rule: "!has(self.imageGCLowThresholdPercent) || !has(self.imageGCHighThresholdPercent) || self.imageGCLowThresholdPercent < self.imageGCHighThresholdPercent"
              linuxOSConfig:
                description: Settings of the kernel.
                properties:
                  swapFileSize:
                    description: The size of a swap file, such as 2Gi.
                    pattern: ^\d+[EPTGMK]i?$
                    type: string
                  sysctls:
                    description: Kernel parameters. Each one's description is its name in the kernel.
                    properties:
                      fsAioMaxNr:
                        description: fs.aio-max-nr
                        format: int32
                        maximum: 6553500.0
                        minimum: 65536.0
                        type: integer
                      fsFileMax:
                        description: fs.file-max
                        format: int32
                        maximum: 12000500.0
                        minimum: 8192.0
                        type: integer
                      fsInotifyMaxUserWatches:
                        description: fs.inotify.max_user_watches
                        format: int32
                        maximum: 2097152.0
                        minimum: 781250.0
                        type: integer
                      fsNrOpen:
                        description: fs.nr_open
                        format: int32
                        maximum: 20000500.0
                        minimum: 8192.0
                        type: integer
                      kernelThreadsMax:
                        description: kernel.threads-max
                        format: int32
                        maximum: 513785.0
                        minimum: 20.0
                        type: integer
                      netCoreNetdevMaxBacklog:
                        description: net.core.netdev_max_backlog
                        format: int32
                        maximum: 3240000.0
                        minimum: 1000.0
                        type: integer
                      netCoreOptmemMax:
                        description: net.core.optmem_max
                        format: int32
                        maximum: 4194304.0
                        minimum: 20480.0
                        type: integer
                      netCoreRmemDefault:
                        description: net.core.rmem_default
                        format: int32
                        maximum: 134217728.0
                        minimum: 212992.0
                        type: integer
                      netCoreRmemMax:
                        description: net.core.rmem_max
                        format: int32
                        maximum: 134217728.0
                        minimum: 212992.0
                        type: integer
                      netCoreSomaxconn:
                        description: net.core.somaxconn
                        format: int32
                        maximum: 3240000.0
                        minimum: 4096.0
                        type: integer
                      netCoreWmemDefault:
                        description: net.core.wmem_default
                        format: int32
                        maximum: 134217728.0
                        minimum: 212992.0
                        type: integer
                      netCoreWmemMax:
                        description: net.core.wmem_max
                        format: int32
                        maximum: 134217728.0
                        minimum: 212992.0
                        type: integer
                      netIPv4IPLocalPortRange:
                        description: net.ipv4.ip_local_port_range, such as "32768 60999"
                        pattern: ^\d+ \d+$
                        type: string
                      netIPv4NeighDefaultGcThresh1:
                        description: net.ipv4.neigh.default.gc_thresh1
                        format: int32
                        maximum: 80000.0
                        minimum: 128.0
                        type: integer
                      netIPv4NeighDefaultGcThresh2:
                        description: net.ipv4.neigh.default.gc_thresh2
                        format: int32
                        maximum: 90000.0
                        minimum: 512.0
                        type: integer
                      netIPv4NeighDefaultGcThresh3:
                        description: net.ipv4.neigh.default.gc_thresh3
                        format: int32
                        maximum: 100000.0
                        minimum: 1024.0
                        type: integer
                      netIPv4TCPFinTimeout:
                        description: net.ipv4.tcp_fin_timeout
                        format: int32
                        maximum: 120.0
                        minimum: 5.0
                        type: integer
                      netIPv4TCPKeepaliveIntvl:
                        description: net.ipv4.tcp_keepalive_intvl
                        format: int32
                        maximum: 90.0
                        minimum: 10.0
                        type: integer
                      netIPv4TCPKeepaliveProbes:
                        description: net.ipv4.tcp_keepalive_probes
                        format: int32
                        maximum: 15.0
                        minimum: 1.0
                        type: integer
                      netIPv4TCPKeepaliveTime:
                        description: net.ipv4.tcp_keepalive_time
                        format: int32
                        maximum: 432000.0
                        minimum: 30.0
                        type: integer
                      netIPv4TCPMaxSynBacklog:
                        description: net.ipv4.tcp_max_syn_backlog
                        format: int32
                        maximum: 3240000.0
                        minimum: 128.0
                        type: integer
                      netIPv4TCPMaxTwBuckets:
                        description: net.ipv4.tcp_max_tw_buckets
                        format: int32
                        maximum: 1440000.0
                        minimum: 8000.0
                        type: integer
                      netIPv4TCPTwReuse:
                        description: net.ipv4.tcp_tw_reuse
                        type: boolean
                      netNetfilterNfConntrackBuckets:
                        description: net.netfilter.nf_conntrack_buckets
                        format: int32
                        maximum: 524288.0
                        minimum: 65536.0
                        type: integer
                      netNetfilterNfConntrackMax:
                        description: net.netfilter.nf_conntrack_max
                        format: int32
                        maximum: 2097152.0
                        minimum: 131072.0
                        type: integer
                      vmMaxMapCount:
                        description: vm.max_map_count
                        format: int32
                        maximum: 262144.0
                        minimum: 65530.0
                        type: integer
                      vmSwappiness:
                        description: vm.swappiness
                        format: int32
                        maximum: 100.0
                        minimum: 0.0
                        type: integer
                      vmVfsCachePressure:
                        description: vm.vfs_cache_pressure
                        format: int32
                        maximum: 100.0
                        minimum: 0.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: netCoreRmemDefault must be <= netCoreRmemMax
                      rule: "!has(self.netCoreRmemDefault) || !has(self.netCoreRmemMax) || self.netCoreRmemDefault <= self.netCoreRmemMax"
                    - message: netCoreWmemDefault must be <= netCoreWmemMax
                      rule: "!has(self.netCoreWmemDefault) || !has(self.netCoreWmemMax) || self.netCoreWmemDefault <= self.netCoreWmemMax"
                    - message: netIPv4NeighDefaultGcThresh1 must be <= netIPv4NeighDefaultGcThresh2
                      rule: "!has(self.netIPv4NeighDefaultGcThresh1) || !has(self.netIPv4NeighDefaultGcThresh2) || self.netIPv4NeighDefaultGcThresh1 <= self.netIPv4NeighDefaultGcThresh2"
                    - message: netIPv4NeighDefaultGcThresh2 must be <= netIPv4NeighDefaultGcThresh3
                      rule: "!has(self.netIPv4NeighDefaultGcThresh2) || !has(self.netIPv4NeighDefaultGcThresh3) || self.netIPv4NeighDefaultGcThresh2 <= self.netIPv4NeighDefaultGcThresh3"
                    - message: the first local port must be from 1024 to 60999
                      rule: "!has(self.netIPv4IPLocalPortRange) || (1024 <= int(self.netIPv4IPLocalPortRange.split(' ')[0]) && int(self.netIPv4IPLocalPortRange.split(' ')[0]) <= 60999)"
                    - message: the last local port must be from 32768 to 65535
                      rule: "!has(self.netIPv4IPLocalPortRange) || (32768 <= int(self.netIPv4IPLocalPortRange.split(' ')[1]) && int(self.netIPv4IPLocalPortRange.split(' ')[1]) <= 65535)"
                    - message: the first local port may not be above the last
                      rule: "!has(self.netIPv4IPLocalPortRange) || (int(self.netIPv4IPLocalPortRange.split(' ')[0]) <= int(self.netIPv4IPLocalPortRange.split(' ')[1]))"
                  transparentHugePageDefrag:
                    description: When memory is compacted to make them.
                    enum:
                    - always
                    - defer
                    - defer+madvise
                    - madvise
                    - never
                    type: string
                  transparentHugePageEnabled:
                    description: When transparent huge pages are used.
                    enum:
                    - always
                    - madvise
                    - never
                    type: string
                type: object
              localDNS:
                description: A caching DNS proxy on each node.
                properties:
                  kubeDNSOverrides:
                    description: For pods with dnsPolicy ClusterFirst.
                    items:
                      properties:
                        cacheDuration:
                          description: The longest that an answer is cached.
                          pattern: ^([0-9]+(s|m|h))+$
                          type: string
                        forwardDestination:
                          description: The next server.
                          enum:
                          - ClusterCoreDNS
                          - VnetDNS
                          type: string
                        forwardPolicy:
                          description: How to choose among several.
                          enum:
                          - Sequential
                          - RoundRobin
                          - Random
                          type: string
                        maxConcurrent:
                          description: The most queries at once.
                          format: int32
                          minimum: 0.0
                          type: integer
                        protocol:
                          description: How to reach the next server.
                          enum:
                          - PreferUDP
                          - ForceTCP
                          type: string
                        queryLogging:
                          description: Whether to log every query, or only errors.
                          enum:
                          - Error
                          - Log
                          type: string
                        serveStale:
                          description: >-
                            Whether to serve an expired answer at once, after trying the next server, or
                            never.
                          enum:
                          - Verify
                          - Immediate
                          - Disable
                          type: string
                        serveStaleDuration:
                          description: How long after that it may still be served.
                          pattern: ^([0-9]+(s|m|h))+$
                          type: string
                        zone:
                          description: The names that this applies to.
                          maxLength: 254
                          minLength: 1
                          pattern: >-
                            ^(\.|[A-Za-z0-9]([-\w]{0,61}[A-Za-z0-9])?(\.[A-Za-z0-9]([-\w]{0,61}[A-Za-z0-9])?)*\.?)$
                          type: string
                      required:
                      - cacheDuration
                      - forwardDestination
                      - forwardPolicy
                      - maxConcurrent
                      - protocol
                      - queryLogging
                      - serveStale
                      - serveStaleDuration
                      - zone
                      type: object
                      x-kubernetes-validations:
                      - message: VnetDNS does not know cluster.local
                        rule: self.forwardDestination != 'VnetDNS' || !self.zone.endsWith('cluster.local')
                      - message: "serveStale: Verify does not work with ForceTCP"
                        rule: self.protocol != 'ForceTCP' || self.serveStale != 'Verify'
                    maxItems: 100
                    type: array
                    x-kubernetes-list-map-keys:
                    - zone
                    x-kubernetes-list-type: map
                    x-kubernetes-validations:
                    - message: the zones . and cluster.local are needed
                      rule: self.exists(o, o.zone == '.') && self.exists(o, o.zone == 'cluster.local')
                  mode:
                    description: >-
                      Required runs it, on sizes with 4 vCPUs or more. Preferred only keeps it where
                      it runs already.
                    enum:
                    - Preferred
                    - Required
                    - Disabled
                    type: string
                  vnetDNSOverrides:
                    description: For the kubelet, and pods with dnsPolicy Default.
                    items:
                      properties:
                        cacheDuration:
                          description: The longest that an answer is cached.
                          pattern: ^([0-9]+(s|m|h))+$
                          type: string
                        forwardDestination:
                          description: The next server.
                          enum:
                          - ClusterCoreDNS
                          - VnetDNS
                          type: string
                        forwardPolicy:
                          description: How to choose among several.
                          enum:
                          - Sequential
                          - RoundRobin
                          - Random
                          type: string
                        maxConcurrent:
                          description: The most queries at once.
                          format: int32
                          minimum: 0.0
                          type: integer
                        protocol:
                          description: How to reach the next server.
                          enum:
                          - PreferUDP
                          - ForceTCP
                          type: string
                        queryLogging:
                          description: Whether to log every query, or only errors.
                          enum:
                          - Error
                          - Log
                          type: string
                        serveStale:
                          description: >-
                            Whether to serve an expired answer at once, after trying the next server, or
                            never.
                          enum:
                          - Verify
                          - Immediate
                          - Disable
                          type: string
                        serveStaleDuration:
                          description: How long after that it may still be served.
                          pattern: ^([0-9]+(s|m|h))+$
                          type: string
                        zone:
                          description: The names that this applies to.
                          maxLength: 254
                          minLength: 1
                          pattern: >-
                            ^(\.|[A-Za-z0-9]([-\w]{0,61}[A-Za-z0-9])?(\.[A-Za-z0-9]([-\w]{0,61}[A-Za-z0-9])?)*\.?)$
                          type: string
                      required:
                      - cacheDuration
                      - forwardDestination
                      - forwardPolicy
                      - maxConcurrent
                      - protocol
                      - queryLogging
                      - serveStale
                      - serveStaleDuration
                      - zone
                      type: object
                      x-kubernetes-validations:
                      - message: VnetDNS does not know cluster.local
                        rule: self.forwardDestination != 'VnetDNS' || !self.zone.endsWith('cluster.local')
                      - message: "serveStale: Verify does not work with ForceTCP"
                        rule: self.protocol != 'ForceTCP' || self.serveStale != 'Verify'
                    maxItems: 100
                    type: array
                    x-kubernetes-list-map-keys:
                    - zone
                    x-kubernetes-list-type: map
                    x-kubernetes-validations:
                    - message: the zones . and cluster.local are needed
                      rule: self.exists(o, o.zone == '.') && self.exists(o, o.zone == 'cluster.local')
                    - message: here, only zones under cluster.local may go to ClusterCoreDNS
                      rule: >-
                        self.all(o, o.forwardDestination != 'ClusterCoreDNS' ||
                        o.zone.endsWith('cluster.local'))
                required:
                - kubeDNSOverrides
                - mode
                - vnetDNSOverrides
                type: object
              maxPods:
                description: >-
                  The most pods on a node. Absent for 30 where pods take addresses from the
                  subnet, and 250 elsewhere.
                format: int32
                maximum: 250.0
                minimum: 10.0
                type: integer
              osDiskSizeGB:
                default: 128
                description: The size of the OS disk. It is ephemeral on the sizes that have room for it.
                format: int32
                maximum: 2048.0
                minimum: 30.0
                type: integer
              security:
                description: Protection of the machines.
                properties:
                  encryptionAtHost:
                    description: Encrypt temporary disks and caches on the host. Only sizes that can are used.
                    type: boolean
                  trustedLaunch:
                    description: Either setting turns Trusted Launch on, which needs a size of generation 2.
                    properties:
                      secureBoot:
                        description: Boot only signed systems and drivers.
                        type: boolean
                      vtpm:
                        description: Give the machine a virtual TPM.
                        type: boolean
                    type: object
                type: object
              tags:
                additionalProperties:
                  type: string
                description: >-
                  Tags for the nodes' resources. A change is applied to running nodes, and
                  replaces none.
                type: object
                x-kubernetes-validations:
                - message: a tag's key may have at most 512 characters
                  rule: self.all(k, size(k) <= 512)
                - message: a tag's key may not hold < > % & or ?
                  rule: self.all(k, !k.matches('[<>%&?]'))
                - message: a tag's key may not hold a backslash
                  rule: self.all(k, !k.contains('\\'))
                - message: a tag's value may have at most 256 characters
                  rule: self.all(k, size(self[k]) <= 256)
              vnetSubnetID:
                description: >-
                  The nodes' subnet, which must be in the cluster's virtual network. Absent for
                  the cluster's own.
                pattern: >-
                  (?i)^/subscriptions/[^/]+/resourceGroups/[-a-z0-9_().]{0,89}[-a-z0-9_()]/providers/Microsoft\.Network/virtualNetworks/[^/]+/subnets/[^/]+$
                type: string
            type: object
            x-kubernetes-validations:
            - message: Ubuntu2404 has no FIPS image
              rule: "!(has(self.fipsMode) && self.fipsMode == 'FIPS' && self.imageFamily == 'Ubuntu2404')"
            - message: FIPS on Ubuntu2204 needs security.trustedLaunch
              rule: "!(has(self.fipsMode) && self.fipsMode == 'FIPS' && self.imageFamily == 'Ubuntu2204') || (has(self.security) && has(self.security.trustedLaunch) && (has(self.security.trustedLaunch.vtpm) && self.security.trustedLaunch.vtpm || has(self.security.trustedLaunch.secureBoot) && self.security.trustedLaunch.secureBoot))"
            - message: FIPS on AzureLinux cannot have security.trustedLaunch
              rule: "!(has(self.fipsMode) && self.fipsMode == 'FIPS' && self.imageFamily == 'AzureLinux' && (has(self.security) && has(self.security.trustedLaunch) && (has(self.security.trustedLaunch.vtpm) && self.security.trustedLaunch.vtpm || has(self.security.trustedLaunch.secureBoot) && self.security.trustedLaunch.secureBoot)))"
            - message: "linuxOSConfig.swapFileSize needs kubelet.failSwapOn: false"
              rule: "!(has(self.linuxOSConfig) && has(self.linuxOSConfig.swapFileSize)) || (has(self.kubelet) && has(self.kubelet.failSwapOn) && !self.kubelet.failSwapOn)"
          status:
            description: What the class resolves to.
            properties:
              conditions:
                description: Ready is true when all the others are.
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
              images:
                description: The images for new nodes. A size gets the first that suits it.
                items:
                  properties:
                    id:
                      description: The ID of a version in a gallery.
                      type: string
                    requirements:
                      description: The sizes that can boot it.
                      items:
                        properties:
                          key:
                            description: A label's key.
                            type: string
                          operator:
                            description: How its value relates to `values`.
                            type: string
                          values:
                            description: The values.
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
              kubernetesVersion:
                description: The version of new nodes. It never goes down.
                type: string
              localDNSState:
                description: Whether new nodes run LocalDNS.
                enum:
                - Enabled
                - Disabled
                type: string
            type: object
        title: AksNodeClass
        type: object
    served: true
    storage: true
    subresources:
      status: {}
