apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: default
spec:
  template:
    spec:
      nodeClassRef:
        group: karpenter.kwok.sh
        kind: KWOKNodeClass
        name: default
      requirements:
        - key: kubernetes.io/os
          operator: In
          values: ["linux"]
  limits:
    cpu: 100
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: shop
spec:
  replicas: 6
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      containers:
        - name: web
          image: web
          resources:
            requests:
              cpu: 1.5
              memory: 2Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: shop
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: train
          resources:
            limits:
              cpu: "500"
