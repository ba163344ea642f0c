apiVersion: v2
name: rdmacg
description: Accounting and limits for RDMA objects, by pod
type: application
version: 0.4.0
appVersion: 0.4.0
kubeVersion: ">=1.30.0-0"
