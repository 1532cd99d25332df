// The browser's motion events, in fedwear's units and sign.
const G = 9.80665;
// Safari reports Core Motion's sign, which is fedwear's: face up, z is negative. Others report the
// opposite. Every browser on iOS is Safari underneath, and an iPad calls itself a Mac.
const apple = /iPhone|iPad|iPod/.test(navigator.userAgent) ||
  (/Macintosh/.test(navigator.userAgent) && navigator.maxTouchPoints > 1);

// iOS asks its user, and only from inside a tap.
export async function permit() {
  if (!window.DeviceMotionEvent) {
    throw new Error("This browser offers no motion sensors here. Open the page on a phone, over HTTPS.");
  }
  if (((await DeviceMotionEvent.requestPermission?.()) ?? "granted") !== "granted") {
    throw new Error("Motion access was refused. Close the browser, open the page again and allow it.");
  }
}

// {seconds, acc, gyro}. A sensor that the event lacks is null.
export function read(event) {
  const scaled = (values, scale) => (values.every(Number.isFinite) ? values.map((v) => v * scale) : null);
  const { x, y, z } = event.accelerationIncludingGravity ?? {};
  const { alpha, beta, gamma } = event.rotationRate ?? {};
  return {
    seconds: event.timeStamp / 1000,
    acc: scaled([x, y, z], (apple ? 1 : -1) / G),
    gyro: scaled([alpha, beta, gamma], Math.PI / 180),
  };
}
