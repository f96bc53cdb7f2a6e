# The example provider, deployed as a vendor would. Its cloud is a folder of the lab's.
apiVersion: v1
kind: PersistentVolume
metadata: {name: cloud}
spec: {capacity: {storage: 1Mi}, accessModes: [ReadWriteMany], hostPath: {path: CLOUD}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: cloud, namespace: tenon}
spec: {volumeName: cloud, accessModes: [ReadWriteMany], resources: {requests: {storage: 1Mi}}}
---
apiVersion: v1
kind: Service
metadata: {name: example, namespace: tenon}
spec: {selector: {app: example}, ports: [{port: 7405}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: example, namespace: tenon}
spec:
  selector: {matchLabels: {app: example}}
  template:
    metadata: {labels: {app: example, tenon.dev/identity: provider}}
    spec:
      automountServiceAccountToken: false
      tolerations: [{key: CriticalAddonsOnly, operator: Exists}]
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: provider
          image: localhost/provider:lab
          args: ["--listen=:7405", --tls-dir=/tls, --cloud=/cloud]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: tls, mountPath: /tls}, {name: cloud, mountPath: /cloud}]
      volumes:
        - {name: tls, secret: {secretName: tenon-provider-tls}}
        - {name: cloud, persistentVolumeClaim: {claimName: cloud}}
