# Generated from deploy/chart/templates/scheduler.yaml. Do not edit.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tenon-scheduler
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/name: tenon
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tenon
      app.kubernetes.io/component: scheduler
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 8401}]
    - ports: [{port: 7401}]
      from:
        - podSelector:
            matchExpressions:
              - {key: tenon.dev/identity, operator: In, values: [reader]}
  egress:
    - to:
        - podSelector:
            matchExpressions:
              - {key: tenon.dev/identity, operator: In, values: [cluster-state, provider]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tenon-scheduler
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/name: tenon
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tenon
      app.kubernetes.io/component: scheduler
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tenon-scheduler
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/name: tenon
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  name: tenon-scheduler
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/name: tenon
spec:
  selector:
    app.kubernetes.io/name: tenon
    app.kubernetes.io/component: scheduler
  ports:
    # The first port is the one that other pods find in their environment.
    - {name: grpc, port: 7401}
    - {name: metrics, port: 8401}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tenon-scheduler
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/name: tenon
spec:
  strategy:
    # The few nodes that Tenon may run on need not have room for one pod more.
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: tenon
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/component: scheduler
        app.kubernetes.io/name: tenon
        tenon.dev/identity: scheduler
    spec:
      serviceAccountName: tenon-scheduler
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
              app.kubernetes.io/component: scheduler
              app.kubernetes.io/name: tenon
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: scheduler
              app.kubernetes.io/name: tenon
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      containers:
        - name: scheduler
          image: "localhost/tenon-scheduler:0.1.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 250m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args:
            - "--metrics-listen=[::]:8401"
            - "--listen=[::]:7401"
            - --tls-dir=/etc/tenon/tls
          env:
            - name: "CLUSTER_STATE"
              value: "$(TENON_CLUSTER_STATE_PORT)"
            - name: "PROVIDERS"
              value: "$(TENON_PROVIDER_KWOK_PORT)"
          ports:
            - {name: grpc, containerPort: 7401}
            - {name: metrics, containerPort: 8401}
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
            secretName: tenon-scheduler-tls
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tenon-scheduler
  namespace: "tenon"
  labels:
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/name: tenon
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: tenon-scheduler}
  minReplicas: 2
  maxReplicas: 4
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 80}
