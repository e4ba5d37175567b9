"""The parts of `roadie setup`. It runs installers through `sh`, so gevent patches nothing here."""
