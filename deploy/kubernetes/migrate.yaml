# Safe to run again. Servers stay not ready until the schema is there, so nothing needs ordering.
apiVersion: batch/v1
kind: Job
metadata:
  name: pdp-migrate
spec:
  # A Job cannot be edited, so it must be gone before a new image can be applied.
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: migrate
          image: gateway-pdp
          args: [db, migrate, --runtime-role=pdp_runtime, --sidecar-role=pdp_sidecar]
          env:
            - name: PDP_DATABASE
              valueFrom: {secretKeyRef: {name: pdp-owner, key: database}}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
