from instar_adapters.cli import main

raise SystemExit(main())
