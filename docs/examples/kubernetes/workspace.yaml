# A workspace. The label makes it one, and the annotations set its policy.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: dev
  namespace: agents
  labels:
    idleness.enable: "true"
  annotations:
    idleness.idle-after: 10m
spec:
  # No `replicas`, so that applying this again neither wakes it nor stops it.
  selector:
    matchLabels:
      workspace: dev
  template:
    metadata:
      labels:
        workspace: dev
    spec:
      automountServiceAccountToken: false
      containers:
        - name: main
          image: busybox
          imagePullPolicy: IfNotPresent
          command: [sh, -c, 'trap "exit 0" TERM; sleep inf & wait']
          # A pod keeps only what is on a claim, and an agent keeps its conversations in its home.
          workingDir: /work
          volumeMounts:
            - {name: work, mountPath: /work, subPath: project}
            - {name: work, mountPath: /root, subPath: home}
  volumeClaimTemplates:
    - metadata:
        name: work
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 1Gi
