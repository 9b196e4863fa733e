{{- if .Values.gateway.enabled }}
{{- $gateway := .Values.gateway }}
{{- if contains "\x00" $gateway.config }}
{{- fail "gateway.config is not UTF-8; save the file as UTF-8" }}
{{- end }}
{{- /* `fencegate import` spells out these two defaults, which the chart's own replace. */}}
{{- $text := regexReplaceAll "(?m)^(\\x{feff}?)(listen: unix:fencegate\\.sock|state: state)(\\r?)$" $gateway.config "${1}# ${2}${3}" }}
{{- $stateNamespace := include "fencegate.stateNamespace" . }}
{{- $written := print "listen|metrics|tls|clients" (empty $stateNamespace | ternary "|state" "") }}
{{- with regexFind (printf "(?m)^\\x{feff}?(%s) *:" $written) $text }}
{{- fail (printf "gateway.config has `%s`, which the chart writes itself; remove it, and use gateway.clients, gateway.etcd or gateway.tlsSecret" .) }}
{{- end }}

{{- $clients := $gateway.clients | default list }}
{{- $listed := false }}
{{- range $clients }}
{{- $listed = or $listed (eq .name $.Values.controller.clientName) }}
{{- end }}
{{- if not $listed }}
{{- $clients = append $clients (dict "name" .Values.controller.clientName "role" "fencer") }}
{{- end }}
{{- if (.Values.ui).enabled }}
{{- $listed = false }}
{{- range $clients }}
{{- $listed = or $listed (eq .name $.Values.ui.clientName) }}
{{- end }}
{{- if not $listed }}
{{- $clients = append $clients (dict "name" .Values.ui.clientName "role" "viewer") }}
{{- end }}
{{- end }}
{{- $own := dict
  "listen" (list "unix:/run/fencegate/fencegate.sock" (include "fencegate.bind" (list . 7623)))
  "metrics" (include "fencegate.bind" (list . 9623))
  "state" (empty $gateway.etcd | ternary "/var/lib/fencegate" (dict "etcd" $gateway.etcd))
  "tls" (dict "cert" "/etc/fencegate/tls/tls.crt" "key" "/etc/fencegate/tls/tls.key" "clientCa" "/etc/fencegate/tls/ca.crt")
  "clients" $clients }}
{{- if $stateNamespace }}{{ $own = omit $own "state" }}{{ end }}
{{- /*
The user's text is passed on as it is, since Helm would make 7 of a serial number 007. It comes
first, so that the line numbers in the gateway's messages are those of the user's file.
*/}}
{{- $whole := printf "%s\n%s\n" $text (toYaml $own) }}
{{- /* Helm's own message is left out, because it can quote a password. */}}
{{- $parsed := fromYaml $whole }}
{{- if not (hasKey $parsed "listen") }}
{{- fail "the chart cannot add its keys to gateway.config; write it as one valid YAML document with each top-level key at the start of a line, not as JSON" }}
{{- end }}
{{- include "fencegate.checkKeys" (list $parsed (.Files.Get "files/config.schema.json" | fromJson) "gateway.config") }}
# A Secret, because a configuration can hold passwords.
apiVersion: v1
kind: Secret
metadata: {{- include "fencegate.metadata" (list . "fencegate-gateway-config") | nindent 2 }}
data:
  fencegate.yaml: {{ b64enc $whole }}
{{- end }}
