# Generated from deploy/chart/templates/provider-azure.yaml. Do not edit.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tenon-provider-azure
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: provider-azure
    app.kubernetes.io/name: tenon
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tenon
      app.kubernetes.io/component: provider-azure
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8404}]
    - ports: [{port: 7404}]
      from:
        - podSelector:
            matchExpressions:
              - {key: tenon.dev/identity, operator: In, values: [cluster-state, scheduler, reader]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tenon-provider-azure
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: provider-azure
    app.kubernetes.io/name: tenon
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tenon
      app.kubernetes.io/component: provider-azure
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tenon-provider-azure
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: provider-azure
    app.kubernetes.io/name: tenon
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenon-cluster-state-azure-read
  labels:
    app.kubernetes.io/name: tenon
rules:
  - {apiGroups: ["karpenter.azure.com"], resources: ["aksnodeclasses"], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenon-cluster-state-azure-write
  labels:
    app.kubernetes.io/name: tenon
    tenon.dev/writes: "true"
rules:
  - {apiGroups: ["karpenter.azure.com"], resources: ["aksnodeclasses", "aksnodeclasses/status"], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenon-provider-azure-read
  labels:
    app.kubernetes.io/name: tenon
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [upcoming-maintenance-window], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenon-cluster-state-azure-read
  labels:
    app.kubernetes.io/name: tenon
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenon-cluster-state-azure-read}
subjects:
  - {kind: ServiceAccount, name: tenon-cluster-state, namespace: "tenon"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenon-cluster-state-azure-write
  labels:
    app.kubernetes.io/name: tenon
    tenon.dev/writes: "true"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenon-cluster-state-azure-write}
subjects:
  - {kind: ServiceAccount, name: tenon-cluster-state, namespace: "tenon"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenon-provider-azure-read
  labels:
    app.kubernetes.io/name: tenon
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenon-provider-azure-read}
subjects:
  - {kind: ServiceAccount, name: tenon-provider-azure, namespace: "tenon"}
---
apiVersion: v1
kind: Service
metadata:
  name: tenon-provider-azure
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: provider-azure
    app.kubernetes.io/name: tenon
spec:
  selector:
    app.kubernetes.io/name: tenon
    app.kubernetes.io/component: provider-azure
  ports:
    # The first port is the one that other pods find in their environment.
    - {name: grpc, port: 7404}
    - {name: metrics, port: 8404}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tenon-provider-azure
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: provider-azure
    app.kubernetes.io/name: tenon
spec:
  replicas: 2
  strategy:
    # The few nodes that Tenon may run on need not have room for one pod more.
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: tenon
      app.kubernetes.io/component: provider-azure
  template:
    metadata:
      labels:
        app.kubernetes.io/component: provider-azure
        app.kubernetes.io/name: tenon
        azure.workload.identity/use: "true"
        tenon.dev/identity: provider
    spec:
      serviceAccountName: tenon-provider-azure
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
              app.kubernetes.io/component: provider-azure
              app.kubernetes.io/name: tenon
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: provider-azure
              app.kubernetes.io/name: tenon
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      containers:
        - name: provider-azure
          image: "localhost/tenon-provider-azure:0.1.0"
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
            - "--metrics-listen=[::]:8404"
            - "--listen=[::]:7404"
            - --tls-dir=/etc/tenon/tls
          envFrom:
            - configMapRef:
                name: tenon-provider-azure
                optional: true
          ports:
            - {name: grpc, containerPort: 7404}
            - {name: metrics, containerPort: 8404}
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
