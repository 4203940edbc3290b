"""Presentation of results: terminal tables, HTML reports, figures and exports."""
