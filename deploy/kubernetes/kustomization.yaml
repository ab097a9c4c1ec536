# A standing pool; see docs/clusters.md. It needs the Secret `chipherd`, and your image in the place of
# the one called `chipherd`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - coordinator.yaml
  - workers.yaml
