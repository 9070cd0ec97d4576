# The packaged recipes on a process work pool named trainshed. In this folder:
#   prefect --no-prompt deploy --all
# For your own recipes, and for schedules, there is `trainshed deploy`. See docs/how-to/team.md.
name: trainshed
pull: []  # Workers have trainshed installed.

definitions:
  shared: &shared
    concurrency_limit: 1
    work_pool:
      name: trainshed
      job_variables:
        env:
          DO_NOT_TRACK: "1"
          MLFLOW_DISABLE_TELEMETRY: "true"
          MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR: "false"
          MLFLOW_MODEL_CATALOG_URI: ""
          MLFLOW_UV_AUTO_DETECT: "false"
          PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
          PREFECT_SERVER_ANALYTICS_ENABLED: "false"
  train: &train {<<: *shared, entrypoint: trainshed.deployments.entrypoints.train}
  benchmark: &benchmark {<<: *shared, entrypoint: trainshed.deployments.entrypoints.benchmark}
  search: &search {<<: *shared, entrypoint: trainshed.deployments.entrypoints.search}
  finetune: &finetune {<<: *shared, entrypoint: trainshed.deployments.entrypoints.finetune}

deployments:
  - {<<: *train, name: digits, parameters: {recipe: digits}}
  - {<<: *train, name: imagenette, parameters: {recipe: imagenette}}
  - {<<: *train, name: imagenette-long, parameters: {recipe: imagenette-long}}
  - {<<: *train, name: imagenette-mlp, parameters: {recipe: imagenette-mlp}}
  - {<<: *train, name: images, parameters: {recipe: images}}
  - {<<: *train, name: jets, parameters: {recipe: jets}}
  - {<<: *train, name: mnist, parameters: {recipe: mnist}}
  - {<<: *train, name: table, parameters: {recipe: table}}
  - {<<: *train, name: text, parameters: {recipe: text}}
  - {<<: *train, name: unet, parameters: {recipe: unet}}
  - {<<: *benchmark, name: strategies, parameters: {recipe: strategies}}
  - {<<: *benchmark, name: towers, parameters: {recipe: towers}}
  - {<<: *search, name: images, parameters: {recipe: images}}
  - {<<: *search, name: pfn, parameters: {recipe: pfn}}
  - {<<: *search, name: table, parameters: {recipe: table}}
  - {<<: *search, name: text, parameters: {recipe: text}}
  - {<<: *finetune, name: qa, parameters: {recipe: qa}}
  - {<<: *finetune, name: squad, parameters: {recipe: squad}}
  - {<<: *finetune, name: squad-large, parameters: {recipe: squad-large}}
