# Generated from deploy/chart/templates/cluster-state.yaml. Do not edit.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tenon-cluster-state
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: cluster-state
    app.kubernetes.io/name: tenon
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tenon
      app.kubernetes.io/component: cluster-state
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8400}]
    - ports: [{port: 7400}]
      from:
        - podSelector:
            matchExpressions:
              - {key: tenon.dev/identity, operator: In, values: [scheduler, reader]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tenon-cluster-state
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: cluster-state
    app.kubernetes.io/name: tenon
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tenon
      app.kubernetes.io/component: cluster-state
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tenon-cluster-state
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: cluster-state
    app.kubernetes.io/name: tenon
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  name: tenon-cluster-state
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: cluster-state
    app.kubernetes.io/name: tenon
spec:
  selector:
    app.kubernetes.io/name: tenon
    app.kubernetes.io/component: cluster-state
  ports:
    # The first port is the one that other pods find in their environment.
    - {name: grpc, port: 7400}
    - {name: metrics, port: 8400}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tenon-cluster-state
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: cluster-state
    app.kubernetes.io/name: tenon
spec:
  replicas: 2
  strategy:
    # The few nodes that Tenon may run on need not have room for one pod more.
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: tenon
      app.kubernetes.io/component: cluster-state
  template:
    metadata:
      labels:
        app.kubernetes.io/component: cluster-state
        app.kubernetes.io/name: tenon
        tenon.dev/identity: cluster-state
    spec:
      serviceAccountName: tenon-cluster-state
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
              app.kubernetes.io/component: cluster-state
              app.kubernetes.io/name: tenon
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: cluster-state
              app.kubernetes.io/name: tenon
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      containers:
        - name: cluster-state
          image: "localhost/tenon-cluster-state:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args:
            - "--metrics-listen=[::]:8400"
            - "--listen=[::]:7400"
            - --tls-dir=/etc/tenon/tls
          env:
            - name: "LEADER_ELECTION_NAME"
              value: "karpenter-leader-election"
            - name: "LEADER_ELECTION_NAMESPACE"
              value: "kube-system"
            - name: "PROVIDERS"
              value: "$(TENON_PROVIDER_KWOK_PORT)"
            - name: "STEERING"
              value: "true"
            - name: "SURGE"
              value: "true"
          ports:
            - {name: grpc, containerPort: 7400}
            - {name: metrics, containerPort: 8400}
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
            secretName: tenon-cluster-state-tls
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: tenon-lease
  labels:
    app.kubernetes.io/name: tenon
spec:
  matchingPrecedence: 200
  priorityLevelConfiguration: {name: leader-election}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: tenon-cluster-state, namespace: "tenon"}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: ["*"], namespaces: ["*"]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: tenon
  labels:
    app.kubernetes.io/name: tenon
spec:
  matchingPrecedence: 1000
  priorityLevelConfiguration: {name: workload-high}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: tenon-cluster-state, namespace: "tenon"}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
