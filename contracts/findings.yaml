# A report: it has the sections that readers expect, and every file that it cites exists.
intent: A report with the headings "Findings" and "Not looked at", which cites code as `path:line`.
checks:
  - name: sections
    run: for report in reports/*.md; do grep -q '^#* Findings' "$report" && grep -q '^#* Not looked at' "$report" || exit; done
  - name: citations
    run: |
      grep -oh '`[^` ]*:[0-9][0-9]*`' reports/*.md | tr -d '`' | while IFS=: read -r file line; do
        [ "$(grep -c '' "$file")" -ge "$line" ] || { echo "$file has no line $line"; exit 1; }
      done
