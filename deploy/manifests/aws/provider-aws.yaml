# Generated from deploy/chart/templates/provider-aws.yaml. Do not edit.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tenon-provider-aws
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: provider-aws
    app.kubernetes.io/name: tenon
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tenon
      app.kubernetes.io/component: provider-aws
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8403}]
    - ports: [{port: 7403}]
      from:
        - podSelector:
            matchExpressions:
              - {key: tenon.dev/identity, operator: In, values: [cluster-state, scheduler, reader]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tenon-provider-aws
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: provider-aws
    app.kubernetes.io/name: tenon
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tenon
      app.kubernetes.io/component: provider-aws
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tenon-provider-aws
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: provider-aws
    app.kubernetes.io/name: tenon
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenon-cluster-state-aws-read
  labels:
    app.kubernetes.io/name: tenon
rules:
  - {apiGroups: ["karpenter.k8s.aws"], resources: ["ec2nodeclasses"], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenon-cluster-state-aws-write
  labels:
    app.kubernetes.io/name: tenon
    tenon.dev/writes: "true"
rules:
  - {apiGroups: ["karpenter.k8s.aws"], resources: ["ec2nodeclasses", "ec2nodeclasses/status"], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenon-cluster-state-aws-read
  labels:
    app.kubernetes.io/name: tenon
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenon-cluster-state-aws-read}
subjects:
  - {kind: ServiceAccount, name: tenon-cluster-state, namespace: "tenon"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenon-cluster-state-aws-write
  labels:
    app.kubernetes.io/name: tenon
    tenon.dev/writes: "true"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenon-cluster-state-aws-write}
subjects:
  - {kind: ServiceAccount, name: tenon-cluster-state, namespace: "tenon"}
---
apiVersion: v1
kind: Service
metadata:
  name: tenon-provider-aws
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: provider-aws
    app.kubernetes.io/name: tenon
spec:
  selector:
    app.kubernetes.io/name: tenon
    app.kubernetes.io/component: provider-aws
  ports:
    # The first port is the one that other pods find in their environment.
    - {name: grpc, port: 7403}
    - {name: metrics, port: 8403}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tenon-provider-aws
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: provider-aws
    app.kubernetes.io/name: tenon
spec:
  replicas: 2
  strategy:
    # The few nodes that Tenon may run on need not have room for one pod more.
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: tenon
      app.kubernetes.io/component: provider-aws
  template:
    metadata:
      labels:
        app.kubernetes.io/component: provider-aws
        app.kubernetes.io/name: tenon
        tenon.dev/identity: provider
    spec:
      serviceAccountName: tenon-provider-aws
      automountServiceAccountToken: false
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
              app.kubernetes.io/component: provider-aws
              app.kubernetes.io/name: tenon
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: provider-aws
              app.kubernetes.io/name: tenon
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      containers:
        - name: provider-aws
          image: "localhost/tenon-provider-aws:0.1.0"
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
            - "--metrics-listen=[::]:8403"
            - "--listen=[::]:7403"
            - --tls-dir=/etc/tenon/tls
          envFrom:
            - configMapRef:
                name: tenon-provider-aws
                optional: true
          ports:
            - {name: grpc, containerPort: 7403}
            - {name: metrics, containerPort: 8403}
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
