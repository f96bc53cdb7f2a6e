# Generated from deploy/chart/templates/provider-kwok.yaml. Do not edit.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tenon-provider-kwok
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: provider-kwok
    app.kubernetes.io/name: tenon
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tenon
      app.kubernetes.io/component: provider-kwok
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8402}]
    - ports: [{port: 7402}]
      from:
        - podSelector:
            matchExpressions:
              - {key: tenon.dev/identity, operator: In, values: [cluster-state, scheduler, reader]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tenon-provider-kwok
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: provider-kwok
    app.kubernetes.io/name: tenon
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tenon
      app.kubernetes.io/component: provider-kwok
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tenon-provider-kwok
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: provider-kwok
    app.kubernetes.io/name: tenon
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenon-cluster-state-kwok-read
  labels:
    app.kubernetes.io/name: tenon
rules:
  - {apiGroups: ["karpenter.kwok.sh"], resources: ["kwoknodeclasses"], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenon-cluster-state-kwok-write
  labels:
    app.kubernetes.io/name: tenon
    tenon.dev/writes: "true"
rules:
  - {apiGroups: ["karpenter.kwok.sh"], resources: ["kwoknodeclasses", "kwoknodeclasses/status"], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenon-provider-kwok-read
  labels:
    app.kubernetes.io/name: tenon
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenon-provider-kwok-write
  labels:
    app.kubernetes.io/name: tenon
    tenon.dev/writes: "true"
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [nodes/status, pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [create]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenon-cluster-state-kwok-read
  labels:
    app.kubernetes.io/name: tenon
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenon-cluster-state-kwok-read}
subjects:
  - {kind: ServiceAccount, name: tenon-cluster-state, namespace: "tenon"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenon-cluster-state-kwok-write
  labels:
    app.kubernetes.io/name: tenon
    tenon.dev/writes: "true"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenon-cluster-state-kwok-write}
subjects:
  - {kind: ServiceAccount, name: tenon-cluster-state, namespace: "tenon"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenon-provider-kwok-read
  labels:
    app.kubernetes.io/name: tenon
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenon-provider-kwok-read}
subjects:
  - {kind: ServiceAccount, name: tenon-provider-kwok, namespace: "tenon"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenon-provider-kwok-write
  labels:
    app.kubernetes.io/name: tenon
    tenon.dev/writes: "true"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenon-provider-kwok-write}
subjects:
  - {kind: ServiceAccount, name: tenon-provider-kwok, namespace: "tenon"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenon-provider-kwok-records-read
  namespace: "tenon"
  labels:
    app.kubernetes.io/name: tenon
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenon-provider-kwok-records-write
  namespace: "tenon"
  labels:
    app.kubernetes.io/name: tenon
    tenon.dev/writes: "true"
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [create, update, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenon-provider-kwok-heartbeats
  namespace: "kube-node-lease"
  labels:
    app.kubernetes.io/name: tenon
    tenon.dev/writes: "true"
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenon-provider-kwok-records-read
  namespace: "tenon"
  labels:
    app.kubernetes.io/name: tenon
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenon-provider-kwok-records-read}
subjects:
  - {kind: ServiceAccount, name: tenon-provider-kwok, namespace: "tenon"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenon-provider-kwok-records-write
  namespace: "tenon"
  labels:
    app.kubernetes.io/name: tenon
    tenon.dev/writes: "true"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenon-provider-kwok-records-write}
subjects:
  - {kind: ServiceAccount, name: tenon-provider-kwok, namespace: "tenon"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenon-provider-kwok-heartbeats
  namespace: "kube-node-lease"
  labels:
    app.kubernetes.io/name: tenon
    tenon.dev/writes: "true"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenon-provider-kwok-heartbeats}
subjects:
  - {kind: ServiceAccount, name: tenon-provider-kwok, namespace: "tenon"}
---
apiVersion: v1
kind: Service
metadata:
  name: tenon-provider-kwok
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: provider-kwok
    app.kubernetes.io/name: tenon
spec:
  selector:
    app.kubernetes.io/name: tenon
    app.kubernetes.io/component: provider-kwok
  ports:
    # The first port is the one that other pods find in their environment.
    - {name: grpc, port: 7402}
    - {name: metrics, port: 8402}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tenon-provider-kwok
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: provider-kwok
    app.kubernetes.io/name: tenon
spec:
  replicas: 2
  strategy:
    # The few nodes that Tenon may run on need not have room for one pod more.
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: tenon
      app.kubernetes.io/component: provider-kwok
  template:
    metadata:
      labels:
        app.kubernetes.io/component: provider-kwok
        app.kubernetes.io/name: tenon
        tenon.dev/identity: provider
    spec:
      serviceAccountName: tenon-provider-kwok
      automountServiceAccountToken: true
      enableServiceLinks: true
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: karpenter.sh/nodepool
                operator: DoesNotExist
      dnsPolicy: Default
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      tolerations:
      - key: CriticalAddonsOnly
        operator: Exists
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: provider-kwok
              app.kubernetes.io/name: tenon
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: provider-kwok
              app.kubernetes.io/name: tenon
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      containers:
        - name: provider-kwok
          image: "localhost/tenon-provider-kwok:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args:
            - "--metrics-listen=[::]:8402"
            - "--listen=[::]:7402"
            - --tls-dir=/etc/tenon/tls
          ports:
            - {name: grpc, containerPort: 7402}
            - {name: metrics, containerPort: 8402}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          volumeMounts:
            - mountPath: /etc/tenon/tls
              name: tls
              readOnly: true
      volumes:
        - name: tls
          secret:
            secretName: tenon-provider-tls
