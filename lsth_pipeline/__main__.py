from lsth_pipeline.cli import main

main()
