{{/*
Fails at the first key of a value that its JSON Schema does not have. Takes the value, the schema
and the value's path. values.schema.json cannot do this, since to it gateway.config is only text.
*/}}
{{- define "fencegate.checkKeys" -}}
{{- $value := index . 0 }}
{{- $schema := index . 1 }}
{{- $path := index . 2 }}
{{- if and (kindIs "slice" $value) $schema.items }}
{{- range $index, $entry := $value }}
{{- include "fencegate.checkKeys" (list $entry $schema.items (printf "%s[%d]" $path $index)) }}
{{- end }}
{{- else if and (kindIs "map" $value) $schema.properties }}
{{- range $key, $entry := $value }}
{{- if not (hasKey $schema.properties $key) }}
{{- /* In `{password: ab,cd}` the rest of the password is a key with no value. */}}
{{- $isSafe := and (regexMatch "^[-_A-Za-z0-9]{1,32}$" $key) (not (kindIs "invalid" $entry)) (not (hasKey $schema.properties "password")) }}
{{- $shown := $isSafe | ternary (printf " `%s`" $key) "" }}
{{- fail (printf "%s has an unknown key%s; use one of %s" $path $shown (keys $schema.properties | sortAlpha | join ", ")) }}
{{- else if or (kindIs "map" $entry) (kindIs "slice" $entry) }}
{{- include "fencegate.checkKeys" (list $entry (get $schema.properties $key) (printf "%s.%s" $path $key)) }}
{{- end }}
{{- end }}
{{- else if and (kindIs "map" $value) $schema.additionalProperties }}
{{- range $key, $entry := $value }}
{{- include "fencegate.checkKeys" (list $entry $schema.additionalProperties (printf "%s.%s" $path $key)) }}
{{- end }}
{{- end }}
{{- end }}
