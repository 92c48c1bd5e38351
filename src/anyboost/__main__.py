from anyboost.cli import main

raise SystemExit(main())
