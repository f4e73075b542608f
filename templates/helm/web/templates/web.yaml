apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
data:
  API_KEY: {{ .Values.apiKey | b64enc | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    app: {{ .Release.Name }}
  ports: [{ port: 80, targetPort: http }]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  minReadySeconds: 2
  selector:
    matchLabels:
      app: {{ .Release.Name }}
  template:
    metadata:
      labels:
        app: {{ .Release.Name }}
    spec:
      containers:
        - name: web
          image: {{ .Values.image | quote }}
          command: [sh, -c, "echo ok >/tmp/index.html; httpd -f -p 8080 -h /tmp & trap exit TERM; wait"]
          envFrom:
            - secretRef:
                name: {{ .Release.Name }}
          ports: [{ name: http, containerPort: 8080 }]
          readinessProbe: { httpGet: { path: /, port: http }, periodSeconds: 2 }
