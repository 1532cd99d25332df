// Labelled samples, as a CSV that fedwear reads.
const HEADER = "timestamp (s),acc_x (g),acc_y (g),acc_z (g)";
const GYRO = ",gyro_x (rad/s),gyro_y (rad/s),gyro_z (rad/s)";
export const MAX_ROWS = 500_000; // Over two hours at 60 Hz.

// A spreadsheet would run a label that starts like a formula, and a guard would change its name.
export const isUsable = (label) => /^[^=+\-@]/.test(label);

export class Recording {
  rows = [];
  seconds = new Map();
  #latest = -Infinity;

  add({ seconds, acc, gyro }, label) {
    this.epoch ??= Date.now() / 1000 - seconds;
    this.gyro ||= gyro !== null; // A gyroscope may wake up after the accelerometer.
    const values = [...acc, ...(gyro ?? [null, null, null])];
    const cells = [(this.epoch + seconds).toFixed(6), ...values.map((v) => v?.toFixed(6) ?? "")];
    this.rows.push(`${cells.join()},"${label.replaceAll('"', '""')}"\n`);
    const step = seconds - this.#latest;
    this.seconds.set(label, (this.seconds.get(label) ?? 0) + (step < 0.5 ? step : 0));
    this.#latest = seconds;
  }

  file() {
    const name = `fedwear-${new Date().toISOString().slice(0, 19).replace(/[T:]/g, "-")}.csv`;
    const header = `${HEADER}${this.gyro ? GYRO : ""},activity\n`;
    const rows = this.gyro ? this.rows : this.rows.map((row) => row.replace(",,,", ""));
    return new File([header, ...rows], name, { type: "text/csv" });
  }
}
