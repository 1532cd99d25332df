// Labelled samples, as a CSV file that fedwear reads.
const ACC = "timestamp (s),acc_x (g),acc_y (g),acc_z (g)";
const GYRO = ",gyro_x (rad/s),gyro_y (rad/s),gyro_z (rad/s)";

// A spreadsheet would run a label that starts like a formula, and a guard would change its name.
export const isUsable = (label) => /^[^=+\-@]/.test(label);

// Each stretch is {label, rows}, and each row is [Unix time, acc, gyro], the last if there was one.
export function csvFile(stretches, column) {
  const gyro = stretches.some(({ rows }) => rows.some((row) => row.length > 4)); // It may wake up late.
  const lines = stretches.flatMap(({ label, rows }) => rows.map((row) => {
    const cells = Array.from({ length: gyro ? 7 : 4 }, (_, i) => row[i]?.toFixed(6) ?? "");
    return `${cells.join()},"${isUsable(label) ? "" : "'"}${label.replaceAll('"', '""')}"\n`;
  }));
  // The same stretches always get the same name, so that a second copy shows as one.
  const name = `fedwear-${new Date(stretches[0].rows[0][0] * 1000).toISOString().slice(0, 19).replace(/[T:]/g, "-")}.csv`;
  return new File([`${ACC}${gyro ? GYRO : ""},${column}\n`, lines.join("")], name, { type: "text/csv" });
}
