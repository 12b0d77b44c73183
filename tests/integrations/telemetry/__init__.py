"""Log records and OpenTelemetry."""
