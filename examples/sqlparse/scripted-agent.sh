# A scripted agent: no model runs here. It copies the files that its brief says it owns.
set -eu
sed -n '/^You own these/,/^These are/p' "$GATEWORK_BRIEF" | grep '^sqlparse/' | while read -r file; do
    cp "$NEWER_SQLPARSE/$file" "$file"
    echo "copied $file"
done
echo '{"summary": "Scripted: copied the files of 0.5.3."}' > "$GATEWORK_HANDOFF"
