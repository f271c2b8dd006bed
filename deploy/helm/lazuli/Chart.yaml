apiVersion: v2
name: lazuli
description: Keeps Azure infrastructure as declared
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
