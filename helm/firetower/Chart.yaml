apiVersion: v2
name: firetower
description: Drift, calibration, fairness and an explanation for every prediction of a deployed model
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
