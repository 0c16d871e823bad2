# Traces go to Jaeger. Logs and metrics are only counted: put your own backends in place of `debug`.
receivers:
  otlp:
    protocols:
      http: {endpoint: "0.0.0.0:4318"}

processors:
  memory_limiter: {check_interval: 1s, limit_mib: 400}
  batch: {}

exporters:
  otlphttp/jaeger: {endpoint: "http://jaeger:4318"}
  debug: {}

service:
  pipelines:
    traces: {receivers: [otlp], processors: [memory_limiter, batch], exporters: [otlphttp/jaeger]}
    metrics: {receivers: [otlp], processors: [memory_limiter, batch], exporters: [debug]}
    logs: {receivers: [otlp], processors: [memory_limiter, batch], exporters: [debug]}
