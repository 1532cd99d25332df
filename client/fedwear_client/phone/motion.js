// The browser's motion events, in fedwear's units and sign.
const G = 9.80665;
// Safari reports Core Motion's sign, which is fedwear's: face up, z is negative. Others report the
// opposite. Every browser on iOS is Safari underneath, and an iPad calls itself a Mac.
const apple = /iPhone|iPad|iPod/.test(navigator.userAgent) ||
  (/Macintosh/.test(navigator.userAgent) && navigator.maxTouchPoints > 1);

// Returns why the sensors cannot be used, or "". iOS asks its user, and only from inside a tap.
export async function refusal() {
  if (!window.DeviceMotionEvent) {
    return "This browser offers no motion sensors here. Open the page on a phone, over HTTPS.";
  }
  const answer = await DeviceMotionEvent.requestPermission?.().catch(() => "denied");
  if ((answer ?? "granted") === "granted") return "";
  return "Motion access was refused. Close the browser, open the page again and allow it.";
}

// The events' clock may stand still while the phone sleeps, which would hide the gap.
const wallOffset = () => (Date.now() - performance.now()) / 1000;
let offset = wallOffset(), slept = 0, epoch = null;

// Returns {seconds, unix, acc, gyro}. A sensor that the event lacks is null.
export function read(event) {
  const scaled = (values, scale) => (values.every(Number.isFinite) ? values.map((v) => v * scale) : null);
  const { x, y, z } = event.accelerationIncludingGravity ?? {};
  const { alpha, beta, gamma } = event.rotationRate ?? {};
  const jump = wallOffset() - offset;
  if (jump > 1) slept += jump;
  offset += jump;
  const seconds = event.timeStamp / 1000 + slept;
  epoch ??= Date.now() / 1000 - seconds;
  return {
    seconds,
    unix: epoch + seconds,
    acc: scaled([x, y, z], (apple ? 1 : -1) / G),
    gyro: scaled([alpha, beta, gamma], Math.PI / 180),
  };
}
