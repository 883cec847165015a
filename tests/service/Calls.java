import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.file.Files;
import java.nio.file.Path;

/** Java's client at its defaults. Takes a URL, a key, and then a method, a path and a body's file for each call. */
public class Calls {
    public static void main(String[] args) throws Exception {
        var client = HttpClient.newHttpClient();
        for (int i = 2; i < args.length; i += 3) {
            var body = BodyPublishers.ofByteArray(Files.readAllBytes(Path.of(args[i + 2])));
            // Once with a length, and once in chunks.
            for (var publisher : java.util.List.of(body, BodyPublishers.fromPublisher(body))) {
                var request = HttpRequest.newBuilder(URI.create(args[0] + args[i + 1]))
                    .header("Authorization", "Bearer " + args[1]).method(args[i], publisher).build();
                var response = client.send(request, BodyHandlers.ofString());
                System.out.println(response.statusCode() + " " + response.body());
            }
        }
    }
}
