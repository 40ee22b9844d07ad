apiVersion: v2
name: profdrain
description: Collects LLVM profiles from the instrumented processes of every node
type: application
# `cargo xtask lint` checks that both are the program's.
version: 0.1.0
appVersion: 0.1.0
# The first with securityContext.appArmorProfile.
kubeVersion: ">=1.30.0-0"
