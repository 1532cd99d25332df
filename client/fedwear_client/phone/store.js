// Labelled stretches, kept in the browser's database so that a reload loses nothing.
// A stretch is {id, label, unix, seconds, rows, file}; `file` is set once it has been saved.
// Its samples are kept in chunks, under the keys [id, the number of rows before].

const finished = (transaction) => new Promise((resolve, reject) => {
  transaction.oncomplete = resolve;
  transaction.onabort = () => reject(transaction.error);
});
const chunksOf = (id) => IDBKeyRange.bound([id, 0], [id, Infinity]);

const opened = new Promise((resolve, reject) => {
  const request = indexedDB.open(`fedwear ${new URL(".", location).pathname}`);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("stretches", { keyPath: "id" });
    request.result.createObjectStore("chunks");
  };
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

// Transactions run in the order of these calls. Returns the result of the request that `work` returns.
async function transact(work) {
  const transaction = (await opened).transaction(["stretches", "chunks"], "readwrite");
  const request = work(transaction.objectStore("stretches"), transaction.objectStore("chunks"));
  transaction.commit?.();
  await finished(transaction);
  return request?.result;
}

export const list = async () => (await transact((stretches) => stretches.getAll())).sort((a, b) => a.unix - b.unix);
export const samples = async (id) => (await transact((_, chunks) => chunks.getAll(chunksOf(id)))).flat();
export const update = (changed) => transact((stretches) => changed.forEach((each) => stretches.put(each)));

// `stretch` already counts the new rows.
export function append(stretch, rows) {
  const copy = { ...stretch };
  return transact((stretches, chunks) => {
    stretches.put(copy);
    chunks.put(rows, [copy.id, copy.rows - rows.length]);
  });
}

export const remove = (removed) => transact((stretches, chunks) => {
  for (const { id } of removed) {
    stretches.delete(id);
    chunks.delete(chunksOf(id));
  }
});
