{{- if .Values.certManager.enabled }}
{{- $issuer := .Values.certManager.issuerRef }}
{{- if not $issuer }}
{{- if not .Values.gateway.enabled }}
{{- fail "a gateway outside the chart would not trust an authority made here; set certManager.issuerRef to the one that it uses" }}
{{- end }}
{{- $issuer = dict "name" "fencegate-ca" "kind" "Issuer" }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "fencegate.metadata" (list . "fencegate-self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "fencegate.metadata" (list . "fencegate-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: fencegate-ca
  secretName: fencegate-ca
  duration: 87600h
  # A new key would part the gateway from the controller until both were renewed.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: fencegate-self-signed, kind: Issuer}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "fencegate.metadata" (list . "fencegate-ca") | nindent 2 }}
spec:
  ca: {secretName: fencegate-ca}
{{- end }}
{{- range $client := (.Values.ui).enabled | default false | ternary (list "controller" "ui") (list "controller") }}
{{- $own := get $.Values $client }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "fencegate.metadata" (list $ (print "fencegate-" $client)) | nindent 2 }}
spec:
  commonName: fencegate-{{ $client }}
  {{ contains ":" $own.clientName | ternary "uris" "dnsNames" }}: [{{ quote $own.clientName }}]
  usages: [digital signature, client auth]
  secretName: {{ quote $own.tlsSecret }}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ toJson $issuer }}
{{- end }}
{{- if .Values.gateway.enabled }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "fencegate.metadata" (list . "fencegate-gateway") | nindent 2 }}
spec:
  commonName: fencegate-gateway
  dnsNames: {{ include "fencegate.gatewayHosts" . | splitList " " | toJson }}
  usages: [digital signature, server auth]
  secretName: {{ quote .Values.gateway.tlsSecret }}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ toJson $issuer }}
{{- end }}
{{- end }}
