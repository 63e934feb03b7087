# The two scheduled deployments. `lsth serve DIRECTORY` copies this file into DIRECTORY, and deploys
# that copy at every start. docs/scheduling.md lists the parameters.
#
# A location is an absolute path or any fsspec URL. ${NAME} is read from the worker's environment
# at each run. Use it for a URL with credentials, because the server stores these parameters.
name: lsth-pipeline

pull: []  # the flows come with the installed package

deployments:
  - name: catalogue
    description: Estimates each prior up to its sample count or its target standard error.
    entrypoint: lsth_flows.catalogue.keep_catalogue
    schedules:
      - interval: 3600
    parameters:
      folder: ${LSTH_FOLDER}/priors
      priors:
        - {n: 1000, problem: nnpca, ensemble: goe, samples: 4000}
        - {n: 2000, problem: nnpca, ensemble: goe, standard_error: 0.004}
    # A scheduled run is cancelled if the previous run has not finished.
    concurrency_limit: &single_run
      limit: 1
      collision_strategy: CANCEL_NEW
    work_pool: &pool
      name: lsth
      job_variables:
        env: {DO_NOT_TRACK: "1"}

  - name: inbox
    description: Solves each new matrix of the inbox, once.
    entrypoint: lsth_flows.inbox.solve_inbox
    schedules:
      - interval: 60
    parameters:
      inbox: ${LSTH_FOLDER}/inbox
      results: ${LSTH_FOLDER}/results
      settle_seconds: 30  # a file written more recently may be incomplete
      settings:  # the options of `lsth run`
        epsilon: 0.05
        problem: nnpca
        priors: ${LSTH_FOLDER}/priors
    concurrency_limit: *single_run
    work_pool: *pool
