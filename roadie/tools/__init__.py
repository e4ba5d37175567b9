"""What Roadie lets an agent do, one module each."""
