# Generated from deploy/chart/templates/certificates.yaml. Do not edit.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tenon-certificates
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: certificates
    app.kubernetes.io/name: tenon
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tenon
      app.kubernetes.io/component: certificates
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8410}]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tenon-certificates
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: certificates
    app.kubernetes.io/name: tenon
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenon-certificates
  namespace: "tenon"
  labels:
    app.kubernetes.io/name: tenon
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [tenon-authority, tenon-cluster-state-tls, tenon-scheduler-tls, tenon-provider-tls, tenon-reader-tls]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenon-certificates
  namespace: "tenon"
  labels:
    app.kubernetes.io/name: tenon
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenon-certificates}
subjects:
  - {kind: ServiceAccount, name: tenon-certificates, namespace: "tenon"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tenon-certificates
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: certificates
    app.kubernetes.io/name: tenon
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: tenon
      app.kubernetes.io/component: certificates
  template:
    metadata:
      labels:
        app.kubernetes.io/component: certificates
        app.kubernetes.io/name: tenon
    spec:
      serviceAccountName: tenon-certificates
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
              app.kubernetes.io/component: certificates
              app.kubernetes.io/name: tenon
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: certificates
              app.kubernetes.io/name: tenon
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      containers:
        - name: certificates
          image: "localhost/tenon-certificates:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 5m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args:
            - "--metrics-listen=[::]:8410"
          ports:
            - {name: metrics, containerPort: 8410}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
